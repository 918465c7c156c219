"""The tokens file, the certificate and the address, checked without a server."""

import pytest
from cryptography.hazmat.primitives import serialization

from graphkiln.api.server import check_settings
from graphkiln.api.tls import Tls
from graphkiln.api.tokens import Tokens, Unauthenticated
from graphkiln.errors import InvalidInput
from graphkiln.settings import Settings
from tests.trust.guarded import write_certificates


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_tokens_file_is_read_as_editors_save_it(tmp_path, encoding, newline):
    lines = ["ada\told+/=", "", "# Café", "  ada   new#1  # since May", "bob b "]
    (tmp_path / "tokens").write_bytes(newline.join(lines).encode(encoding))
    tokens = Tokens.read(tmp_path / "tokens")
    headers = ["Bearer old+/=", "bearer  new#1", "Bearer b"]
    assert [tokens.tenant_of(each) for each in headers] == ["ada", "ada", "bob"]
    for wrong in ["", "b", "Bearer", "Bearer ", "Basic b", "Bearer new", "Bearer B", "Bearer é"]:
        with pytest.raises(Unauthenticated):
            tokens.tenant_of(wrong)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("# nobody\n", "no `TENANT TOKEN` line"),
        ("\nsecret\n", "Line 2 .* two words"),
        ("ada Bearer secret", "two words"),
        ("secret/= ada", "begin with a tenant"),
        (".. secret", "begin with a tenant"),
        ('ada "secret"', "no quotes"),
        ("ada secreté", "ASCII"),
        ("ada secret\nbob secret", "Line 2 .* another tenant"),
    ],
)
def test_a_bad_tokens_file_is_refused_without_showing_a_token(tmp_path_factory, text, words):
    file = tmp_path_factory.mktemp("file") / "tokens"
    file.write_text(text)
    with pytest.raises(InvalidInput, match=words) as caught:
        Tokens.read(file)
    assert "secret" not in str(caught.value)


def test_only_a_flag_or_tokens_allow_an_address_beyond_loopback():
    check_settings(Settings(host="::1"))
    check_settings(Settings(host="0.0.0.0", allow_anonymous=True))
    check_settings(Settings(host="0.0.0.0", tokens=__file__))
    with pytest.raises(InvalidInput, match="--allow-anonymous"):
        check_settings(Settings(host="0.0.0.0"))


def test_a_certificate_needs_its_own_open_key(tmp_path):
    ca, certificate, key = write_certificates(tmp_path)
    with pytest.raises(InvalidInput, match="go together"):
        check_settings(Settings(tls_cert=certificate))
    for pair in [(key, certificate), (ca, key)]:
        with pytest.raises(InvalidInput, match="its own key"):
            Tls.read(*pair)
    locked = serialization.load_pem_private_key(key.read_bytes(), None).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(b"password"),
    )
    key.write_bytes(locked)
    with pytest.raises(InvalidInput, match="has a password"):
        Tls.read(certificate, key)
