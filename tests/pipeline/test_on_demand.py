from filterd import status
from tests.support.mail import SPAM


def test_a_delivered_copy_is_explained_without_our_subject_tag(trained):
    trained.configure({"subject_tag": "[Probably unwanted]"})
    tagged = SPAM.replace(b"Subject: ", b"Subject: [Probably unwanted] ")
    assert trained.json("explain", "-", stdin=tagged) == trained.json("explain", "-", stdin=SPAM)


def test_status_does_not_wait_for_a_long_derivation(trained, monkeypatch):
    monkeypatch.setattr(status, "_DERIVED_AT_ONCE", 100)
    (trained.state / "tokens.db").unlink()
    (found,) = trained.json("status")
    assert (found["lessons"]["ham"], found["trained"]) == (120, False)
    assert found["training"].startswith("Rebuilding")
    trained.score(SPAM)
    assert trained.json("status")[0]["trained"]
