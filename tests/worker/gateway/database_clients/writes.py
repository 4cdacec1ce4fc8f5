"""Writes to `orders` by a copy in the extended protocol, which has a Sync that gets no answer."""

import asyncio
import os

import asyncpg
import psycopg

with psycopg.connect(os.environ["ORDERS_URL"], autocommit=True, prepare_threshold=None) as db:
    db.pgconn.exec_params(b"copy orders from stdin", [])
    db.pgconn.put_copy_data(b"2\n")
    db.pgconn.put_copy_end()
    while db.pgconn.get_result():
        pass
    assert db.pgconn.exec_params(b"select nothing", []).error_message
    db.cursor().executemany("insert into orders values (%s)", [[3], [4]])


async def read():
    db = await asyncpg.connect(os.environ["ORDERS_URL"], statement_cache_size=0)
    async with db.transaction(isolation="serializable"):
        sql = "select array_agg(id order by id) from orders where id = any($1::int[])"
        print(await db.fetchval(sql, range(9)))
    await db.close()


asyncio.run(read())
