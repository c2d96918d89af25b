"""The source gives the results of the compiled code, and a build is never stale."""

import shutil
import subprocess
import sys

import pytest

from filterd.classify.tokens import IS_COMPILED
from tests.support.mail import CASES, write_mbox
from tests.support.system import ROOT
from tests.support.tables import table_of

pytestmark = pytest.mark.skipif(not IS_COMPILED, reason="needs a C compiler")


def python(*argv, **options):
    return subprocess.check_output([sys.executable, *map(str, argv)], text=True, **options).strip()


def test_uncompiled_it_derives_the_same_table_and_says_how_to_compile(site, folder):
    shutil.copytree(ROOT / "filterd", folder / "filterd", ignore=shutil.ignore_patterns("*.so"))
    ham, spam = (write_mbox(folder / label, label, range(12)) for label in ("ham", "spam"))
    site.run("train", "--ham", ham, "--spam", spam, *sorted(CASES.glob("[af]*")))
    table, scores = table_of(site), site.run("score", "--json", CASES)

    def uncompiled(*argv):
        return python(*site.command(*argv)[1:], cwd=folder)

    (site.state / "tokens.db").unlink()
    assert uncompiled("score", "--json", CASES) == scores.strip()
    assert table_of(site) == table
    assert "install gcc" in uncompiled("status")
    assert "install gcc" not in site.run("status")
    assert "install gcc" in site.start(cwd=folder).events("uncompiled")[0]["cause"]
