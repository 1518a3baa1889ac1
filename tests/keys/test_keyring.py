import pytest

from hushtrace.privacy.keys import Keyring, agent_keyring
from hushtrace.privacy.redaction import Redactor
from hushtrace.schemas.settings import ConfigurationError, Settings

FIRST = "a-pseudonym-key-for-tests-0123456789"
SECOND = Keyring(FIRST).new_secret()
THIRD = Keyring(SECOND).new_secret()


def test_a_released_key_makes_what_it_always_made():
    key = Keyring(FIRST).tenant("acme")
    assert (key.tenant_hash, key.subject("alice"), key.digest(b"x"), Keyring(FIRST).identity(b"x")) == (
        "t:590b96b2948b5541",
        "s:63ab51:751cb7b64836c74b76e0b158",
        "d:63ab51:806845dffa3686da",
        "f84502c91c60f009f2383e81",
    )


def test_tenants_and_ids_outlive_every_earlier_key():
    first, third = Keyring(FIRST), Keyring(THIRD)
    assert third.resolve("acme") == first.resolve("acme")
    assert third.identity(b"row") == first.identity(b"row")
    clean = Redactor(Settings()).clean
    for field in ("run_id", "response_id", "call_id", "event_id"):
        stand_ins = {clean(field, "bob@example.com", ring.tenant("acme")) for ring in (first, third)}
        assert len(stand_ins) == 1
        assert stand_ins.pop().startswith("d:")


def test_pseudonyms_and_digests_change_with_the_key():
    keys = [Keyring(secret).tenant("acme") for secret in (FIRST, SECOND, THIRD)]
    assert len({key.subject("alice")[9:] for key in keys}) == len({key.digest(b"x")[9:] for key in keys}) == 3


@pytest.mark.parametrize("agents_tenant", ["acme", None])
def test_an_id_or_any_one_pseudonym_finds_all_the_others(agents_tenant):
    server = Keyring(THIRD, [SECOND])
    acme = server.resolve("acme")
    made = {Keyring(secret).tenant(agents_tenant).subject("alice") for secret in (FIRST, SECOND, THIRD)}
    assert made <= set(server.subjects(acme, "alice"))
    for pseudonym in made:
        assert made <= set(server.aliases(acme, pseudonym))
        assert not set(server.subjects(acme, "bob")) & set(server.aliases(acme, pseudonym))


@pytest.mark.parametrize("secret", [FIRST, THIRD])
def test_a_tenants_key_makes_what_the_root_key_makes(secret):
    root = Keyring(secret).tenant("acme")
    own = agent_keyring(root.export("acme")).tenant("acme")
    for make in (lambda k: k.subject("alice"), lambda k: k.digest(b"x"), lambda k: k.first.digest(b"x")):
        assert make(own) == make(root)


@pytest.mark.parametrize("slip", [SECOND[:-1], SECOND[:-8] + "0" * 8, SECOND[:20] + "0" * 8 + SECOND[28:]])
def test_a_mistyped_key_is_refused(slip):
    with pytest.raises(ConfigurationError, match="mistyped"):
        Keyring(slip)


def test_an_unrelated_key_can_be_held_for_look_ups():
    stranger = Keyring("another-key-that-an-agent-ran-with-0123")
    server = Keyring(SECOND, ["another-key-that-an-agent-ran-with-0123"])
    assert stranger.key_id in server.key_ids
    assert stranger.tenant().subject("alice") in server.subjects(server.resolve("acme"), "alice")
    named = stranger.tenant("acme")
    assert named.subject("alice") in server.subjects(named.tenant_hash, "alice")
