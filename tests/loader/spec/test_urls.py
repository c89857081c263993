import pytest

from opfactory.ds_prebuilt_ops.spec.urls import redact


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://me:secret@host/simple", "https://****@host/simple"),
        ("at me:secret@host:8080/simple.", "at ****@host:8080/simple."),
        ("secret@host/simple", "****@host/simple"),
        ("read https://host/simple?sig=secret&v=1: no", "read https://host/simple?****: no"),
    ],
)
def test_a_secret_is_hidden(text, shown):
    assert redact(text) == shown


@pytest.mark.parametrize("text", ["git@host:team/fork.git", "me@example.com", "Is a=b? Then no."])
def test_other_text_stays(text):
    assert redact(text) == text
