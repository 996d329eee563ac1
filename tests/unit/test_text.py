import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightschool.formats.text import MAX_NAME, MAX_TEXT, free_text, identifier, mask, printable

any_text = st.text(st.characters(exclude_categories=()))


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("key " + "sk-" + "proj-" + "aB3" * 10 + " is wrong", "key <secret> is wrong"),
        ("AKIA" + "EXAMPLE0EXAMPLE0", "<secret>"),
        ("Authorization: Basic dXNlcjpwYXNz", "Authorization: <secret>"),
        ("sent Bearer abc123.def456", "sent Bearer <secret>"),
        ("postgresql://app:p@ss@db:5432/shop", "postgresql://app:<secret>@db:5432/shop"),
        ("GET /v1?key=abc123&page=2", "GET /v1?key=<secret>&page=2"),
        ('{"api_key": "two words", "n": 1}', '{"api_key": <secret>, "n": 1}'),
        ("-----BEGIN RSA PRIVATE KEY-----\nMIIE\n-----END RSA PRIVATE KEY----- failed", "<secret> failed"),
        ("DB_PASS=hunter2 OPENAI_KEY: abcd", "DB_PASS=<secret> OPENAI_KEY: <secret>"),
        (
            "[type=missing, input_value={'to': 'Al, Elm St'}, input_type=dict]",
            "[type=missing, input_value=<input>, input_type=dict]",
        ),
        ("mysql -u root -phunter2 shop", "mysql -u root -p<secret> shop"),
        ("/usr/bin/mysqldump \\\n -p'two words' shop", "/usr/bin/mysqldump \\\n -p<secret> shop"),
        ("Command '['mysql', '-phunter2']' failed", "Command '['mysql', '-p<secret>']' failed"),
        ("Command 'sshpass -p hunter2' failed", "Command 'sshpass -p <secret>' failed"),
        ("sshpass -p hunter2 ssh -p 22 db", "sshpass -p <secret> ssh -p 22 db"),
        ("docker login -u ada -p hunter2", "docker login -u ada -p <secret>"),
        ("redis-cli -h db -a hunter2 ping", "redis-cli -h db -a <secret> ping"),
        ("curl -sSu ada:hunter2 localhost", "curl -sSu <secret> localhost"),
        ('curl --user "ada:two words" localhost', "curl --user <secret> localhost"),
        ("['curl', '-u', 'ada:hunter2', 'localhost']", "['curl', '-u', '<secret>', 'localhost']"),
        ("load --password 'two words' --client-secret abc", "load --password <secret> --client-secret <secret>"),
        ('["load","--password","hunter2","shop"]', '["load","--password","<secret>","shop"]'),
        ("to ada.l+shop@example.co.uk.", "to <email>."),
        ("card 4111 1111 1111 1111 or 378282246310005", "card <card> or <card>"),
        ("call +44 20 7946 0958 or (415) 555-0100", "call <phone> or <phone>"),
    ],
)
def test_private_text_is_masked(text, masked):
    assert mask(text) == mask(masked) == masked


@pytest.mark.parametrize(
    "text",
    [
        "HTTP 504 at 2026-07-31 15:00:00 from 10.0.0.12:8080",
        "order 4111111111111112 costs 1234.50",
        "max_tokens=4096 exceeded",
        "mkdir -p out && ssh -p 22 db && docker run -u 1000:1000 -p 80:80 app",
        "mysql -P3306 --port=3306 -p shop",
        "['mysql', '-p', 'shop']",
        "psql --no-password shop; login --password-stdin ada; run --max-tokens 9 --token --help",
        "No module named 'sk-learn'",
        "id 123e4567-e89b-12d3-a456-426614174000",
    ],
)
def test_ordinary_text_is_kept(text):
    assert mask(text) == text


@pytest.mark.parametrize(
    "filler", ["a", "1", "a@", "sk-", "+1 ", "://a:", 'token="', "eyJ", "curl ", "mysql -p'", "--a-"]
)
def test_a_huge_message_keeps_its_head_and_tail(filler):
    text = free_text(f"head {filler * 3_000_000} \ntail")
    assert (text[:4], text[-4:]) == ("head", "tail")
    assert len(text) <= MAX_TEXT


@given(any_text)
def test_any_text_becomes_storable(text):
    for stored in (free_text(text), identifier(text * 50)):
        assert b"\0" not in stored.encode()
    assert len(identifier(text * 50)) <= MAX_NAME
    assert printable(text).isprintable()


def test_long_names_stay_distinct():
    assert identifier("x" * 999 + "a") != identifier("x" * 999 + "b")
