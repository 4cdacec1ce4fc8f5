"""Reads the schema `app` with asyncpg, SQLAlchemy and Django."""

import asyncio
import io
import os
import warnings
from urllib.parse import urlsplit

import asyncpg
import django
import sqlalchemy
from django.conf import settings
from django.core.management import call_command
from django.db import connection, models, transaction

URL = os.environ["ORDERS_URL"]


async def with_asyncpg():
    async with asyncpg.create_pool(URL, min_size=1) as pool, pool.acquire() as db:
        assert await db.fetchval("select $1::int[]", [1, 2]) == [1, 2]
        async with db.transaction(isolation="repeatable_read"):
            rows = [row async for row in db.cursor("select pair, mood from app.items", prefetch=1)]
        assert (rows[0]["pair"]["b"], rows[0]["mood"]) == ("a", "good")


asyncio.run(with_asyncpg())
print("asyncpg")

warnings.simplefilter("ignore", sqlalchemy.exc.SAWarning)  # It knows no composite types.
engine = sqlalchemy.create_engine(URL.replace("://", "+psycopg://"))
metadata, inspector = sqlalchemy.MetaData(), sqlalchemy.inspect(engine)
metadata.reflect(engine, schema="app", views=True)
items = metadata.tables["app.items"]
assert items.comment == "For sale" and metadata.tables["app.lines"].c.item.references(items.c.id)
assert inspector.has_table("orders") and "app" in inspector.get_schema_names()
assert inspector.get_sequence_names("app") and inspector.get_view_definition("names", "app")
with engine.connect() as db:
    assert db.scalar(sqlalchemy.select(items.c.name).where(items.c.id.in_([1, 2]))) == "pen"
print("sqlalchemy")

database = {"ENGINE": "django.db.backends.postgresql", "NAME": "postgres", "USER": "shop"}
settings.configure(DATABASES={"default": database | {"HOST": urlsplit(URL).hostname}})
django.setup()


class Order(models.Model):
    class Meta:
        app_label, db_table = "shop", "orders"


call_command("inspectdb", stdout=(found := io.StringIO()))
assert "class Vault" in found.getvalue() and "Unable" not in found.getvalue(), found.getvalue()
assert connection.introspection.get_sequences(connection.cursor(), "orders") == []
assert [each.id for each in Order.objects.iterator()] == [1]
with transaction.atomic(), transaction.atomic():
    assert Order.objects.filter(id__in=[1], id__icontains="1").distinct().count() == 1
print("django")
