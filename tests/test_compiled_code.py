"""When compiled code is loaded, and that its cache never serves old code."""

import shutil
import subprocess
import sys
from pathlib import Path

import filterd
from filterd.policy import policy
from tests.support.mail import HAM, SPAM


def python(code, **options):
    return subprocess.check_output([sys.executable, "-c", code], text=True, **options).strip()


def test_importing_the_api_leaves_the_choice_of_cache_open():
    assert python("import sys, filterd.api; print('numba' in sys.modules)") == "False"


def test_after_warming_up_no_message_waits_for_the_compiler():
    code = """
import mmap, tempfile
from numba.core import event
from filterd.classify.model import Model
from filterd.daemon.warming import warm_up
from filterd.policy.policy import Policy
from filterd.settings import Settings
from filterd.smtp.framing import with_crlf

warm_up()
data = "Subject: é\\nContent-Type: text/html\\n\\n<style>.a{display:none}</style>é".encode()
file = tempfile.TemporaryFile(buffering=0)
file.write(data)
mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
with event.install_recorder("numba:compiler_lock") as seen:
    for message in (with_crlf(data), mapped, b""):
        assert Policy(Settings(), Model).decide(message).reason.startswith("untrained")
print(len(seen.buffer))
"""
    assert python(code) == "0"


def test_a_damaged_or_outdated_cache_is_compiled_afresh(folder):
    package = shutil.copytree(
        Path(filterd.__file__).parent, folder / "filterd", ignore=shutil.ignore_patterns("*.nb?")
    )
    code = "from filterd.mail.links import link_hosts; print(*link_hosts(b'http://a_b'))"
    assert python(code, cwd=folder) == "a_b"
    for pattern, size in (("*.nbc", 1000), ("*.nbi", 0)):
        (cached,) = package.rglob(pattern)
        cached.write_bytes(cached.read_bytes()[:size])
        assert python(code, cwd=folder) == "a_b"
        assert cached.stat().st_size > size
    helper = package / "mail/characters.py"
    helper.write_text(helper.read_text().replace('[ord("_")] = LETTER', '[ord("_")] = OTHER'))
    assert python(code, cwd=folder) == "a"


def test_a_fault_on_one_message_spares_the_others_of_its_batch(trained, folder, monkeypatch):
    read = policy.read_excerpt
    monkeypatch.setattr(policy, "read_excerpt", lambda data: read(data) if data else 1 / 0)
    for name, data in (("1", HAM), ("2", b""), ("3", SPAM)):
        (folder / name).write_bytes(data)
    lines = trained.json("score", *(folder / name for name in "123"))
    assert [line["verdict"] for line in lines] == ["ham", "unsure (error)", "spam"]
