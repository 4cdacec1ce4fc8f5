"""Sends a statement and a parameter of over 16 MiB."""

import os

import psycopg

LARGE = "x" * 17_000_000

with psycopg.connect(os.environ["ORDERS_URL"], autocommit=True) as db:
    for send in (db.pgconn.exec_, lambda sql: db.pgconn.exec_params(sql, [])):
        assert b"over 16 MiB" in send(f"select '{LARGE}'".encode()).error_message
    print(db.execute("select length(%s)", [LARGE]).fetchone()[0])
