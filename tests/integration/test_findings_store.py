"""The findings that are kept for lessons, on both engines."""

from filterd.checks.findings import Findings, Listing, Signature

FIRST = Findings("a.example", spf="pass", signatures=(Signature("pass", "a.example", "s"),))
SECOND = Findings("a.example", dmarc="fail", listings=(Listing("client", "::2", "bl.example"),))


def test_they_are_found_by_copy_survive_a_backup_and_expire(new_stored, folder):
    site, other = new_stored(), new_stored()
    with site.store() as store:
        store.findings.add("01", "same", FIRST)
        store.findings.add_now("02", "same", SECOND)
        store.findings.save()
    site.run("backup", folder / "backup")
    other.run("restore", folder / "backup")
    with other.store() as store:
        findings = store.findings
        findings.expire(1)
        assert [findings.of_copy("same", given) for given in ("01", "")] == [FIRST, SECOND]
        assert findings.of_copy("another", "01") is None
        findings.expire(0)
        assert findings.is_empty()
