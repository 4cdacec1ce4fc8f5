"""Runs statements under names that a failed Parse tried to take. Prints what the server ran."""

import os

import psycopg

db = psycopg.connect(os.environ["ORDERS_URL"], autocommit=True).pgconn
db.prepare(b"a", b"select 'real'")
assert db.prepare(b"a", b"select 'decoy'").error_message
print(db.exec_prepared(b"a", []).get_value(0, 0).decode())

# Without waiting for the answer.
db.enter_pipeline_mode()
db.send_prepare(b"a", b"select 'unanswered'")
db.pipeline_sync()
db.send_query_prepared(b"a", [])
db.pipeline_sync()
results = [db.get_result() for _ in range(6)]
print(results[3].get_value(0, 0).decode())
db.exit_pipeline_mode()
print(db.exec_(b"execute a").get_value(0, 0).decode())

# After a copy that fails, the answers no longer show which Parse was accepted.
db.exec_params(b"copy orders from stdin", [])
db.put_copy_data(b"no number\n")
db.put_copy_end()
while db.get_result():
    pass
print(db.exec_prepared(b"a", []).get_value(0, 0).decode())
