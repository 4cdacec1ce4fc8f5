"""A database URL's TLS options work as in libpq, or are refused by name."""

import pytest

from hutch.client.host.database_tls import with_database_tls
from hutch.core.sql.urls import parse_database_url
from hutch.errors import ConfigError, InvalidInput
from hutch.wire.messages.network import Access
from hutch.worker.gateway.certificate_authority import Authority

URL = "postgresql://me:secret@db.test/shop?"


def test_each_spelling_of_a_mode_counts():
    for query in ("ssl=true", "requiressl=1", "ssl%6dode=require", "password=a#b&sslmode=require"):
        assert parse_database_url(URL + query).ssl_mode == "require"
    assert parse_database_url(URL + "sslrootcert=system&schema=public").ssl_mode == "verify-full"


def test_what_would_be_weaker_is_refused_by_name():
    queries = """sslrootcert=system&sslmode=require sslmod=verify-full sslcrl=list.pem ssl=1
        gssencmode=require require_auth=scram-sha-256 sslcertmode=require channel_binding=yes"""
    for query in queries.split():
        with pytest.raises(InvalidInput, match=query.partition("=")[0]):
            parse_database_url(URL + query)


def test_the_variables_and_default_files_of_libpq_count(tmp_path, monkeypatch):
    def resolved(query=""):
        access = with_database_tls(Access(databases={"shop": URL + query}), tmp_path)
        url = parse_database_url(URL + query, access.database_defaults)
        return url.ssl_mode, access.database_authorities.get(url.root_certificate)

    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(ConfigError, match="verify-ca but no sslrootcert"):
        resolved("sslmode=verify-ca")
    with pytest.raises(ConfigError, match=r"missing\.crt cannot be read"):
        resolved("sslcert=missing.crt")
    (tmp_path / ".postgresql").mkdir()
    (tmp_path / ".postgresql/root.crt").write_bytes(certificate := Authority().certificate)
    monkeypatch.setenv("PGREQUIRESSL", "1")
    assert resolved() == resolved("sslrootcert=") == ("require", certificate)
    monkeypatch.setenv("PGSSLMODE", "verify-ca")
    assert resolved() == ("verify-ca", certificate)
    (tmp_path / "open.pem").touch()
    (tmp_path / "open.pem").chmod(0o644)
    with pytest.raises(ConfigError, match=r"open\.pem is open to other users"):
        resolved("sslcert=open.pem&sslkey=open.pem")
    with monkeypatch.context() as patch, pytest.raises(ConfigError, match="PGSERVICE"):
        patch.setenv("PGSERVICE", "shop")
        resolved()
    assert resolved("sslmode=disable") == ("disable", None)
    (tmp_path / ".postgresql/root.crl").touch()
    with pytest.raises(ConfigError, match=r"root\.crl.* has the option sslcrl"):
        resolved()
