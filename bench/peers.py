"""Run another spam filter through the TREC online protocol: score, then learn the truth.

    python -m bench.peers PEER INDEX [--limit N] > scores.tsv      # lines: label<TAB>score

A higher score means more like spam. Every peer gets a temporary directory and a
private configuration with no DNS, map or other network look-up, and the script
re-runs itself in a network namespace that has only lo. Linux only. SpamAssassin
is taken from where `sh tests/unpack-spamd.sh spamd` puts it.
"""

import argparse
import http.client
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from filterd.mail.index import read_index
from tests.support.spamd import UNPACKED

REDIS_PORT, SCAN_PORT, LEARN_PORT = 22379, 22333, 22334
SPAMD_PORT = 22783


class Peer(NamedTuple):
    score: Callable[[Path], float]
    learn: Callable[[Path, str], object]  # message, "spam" or "ham"


def run(argv: list[str], message: Path, ok: tuple[int, ...] = (0,), size: int | None = None) -> str:
    """Feed a message, or its first `size` bytes, to a command and return what it prints."""
    done = subprocess.run(argv, input=message.read_bytes()[:size], capture_output=True, check=False)
    if done.returncode not in ok:
        raise RuntimeError(f"{argv[0]} exited {done.returncode} on {message}: {done.stderr!r}")
    return done.stdout.decode("latin-1")


@contextmanager
def daemon(argv: list[str], *ports: int, log: IO[bytes] | None = None) -> Iterator[int]:
    """Start a server, yield its process id once it listens, and stop it afterwards."""
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=log) as process:
        try:
            deadline = time.monotonic() + 120
            for port in ports:
                while not listening(port):
                    if process.poll() is not None or time.monotonic() > deadline:
                        raise RuntimeError(f"{argv[0]} did not start")
                    time.sleep(0.1)
            yield process.pid
        finally:
            process.terminate()


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def bogofilter(state: Path) -> Iterator[Peer]:
    """Train on everything; -TT prints the spamicity to 16 digits."""
    argv = ["bogofilter", "-C", "-d", str(state), "--db-transaction=no"]

    def score(message: Path) -> float:
        if not (state / "wordlist.db").exists():
            return 0.5
        return float(run([*argv, "-TT"], message, ok=(0, 1, 2)))

    yield Peer(score, lambda m, label: run([*argv, "-s" if label == "spam" else "-n"], m))


# Written from scratch, so no module, map or rule is loaded. The tokenizer options
# (classify_headers, words_decay) and the classifier are Debian's, but for min_learns.
RSPAMD_CONF = """
options {
  filters = "%(filters)s";
  pidfile = "$DBDIR/rspamd.pid"; tempdir = "$DBDIR"; hs_cache_dir = "$DBDIR";
  url_tld = "$SHAREDIR/effective_tld_names.dat";
  classify_headers = ["User-Agent", "X-Mailer", "Content-Type", "X-MimeOLE"];
  words_decay = 600; allow_raw_input = true; task_timeout = 60s;
  disable_monitoring = true;
  dns { nameserver = ["%(resolver)s"]; }  # on loopback; keeps resolv.conf out
}
logging { type = "file"; filename = "$DBDIR/rspamd.log"; level = "%(level)s"; }
actions { reject = 15; add_header = 6; }
lua = "$DBDIR/probability.lua";
classifier "bayes" {
  tokenizer { name = "osb"; }
  backend = "redis"; servers = "127.0.0.1:22379"; timeout = 30s;
  cache { type = "redis"; }
  new_schema = true; min_tokens = 11; min_learns = 1;
  statfile { symbol = "BAYES_HAM"; spam = false; }
  statfile { symbol = "BAYES_SPAM"; spam = true; }
  %(condition)s
}
worker "normal" { bind_socket = "127.0.0.1:22333"; count = 1; }
worker "controller" { bind_socket = "127.0.0.1:22334"; count = 1; secure_ip = "127.0.0.1"; }
"""
# The stock condition: skip a message already scored >= 0.95 (spam) or <= 0.05 (ham).
RSPAMD_CAN_LEARN = """learn_condition = 'return require("lua_bayes_learn").can_learn';"""
# The BAYES_* symbols round to 0.01% and vanish near 0.5, so report the raw double.
RSPAMD_LUA = """
rspamd_config:register_symbol{name = 'PROBABILITY', type = 'postfilter', score = 0.0,
  callback = function(task)
    local p = task:get_mempool():get_variable('bayes_prob', 'double')
    task:insert_result('PROBABILITY', 1.0, string.format('%.17g', p or 0.5))
  end}
"""


def post(
    port: int, path: str, body: bytes, headers: dict[str, str] | None = None
) -> tuple[int, bytes]:
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
    try:
        connection.request("POST", path, body, headers or {})
        reply = connection.getresponse()
        return reply.status, reply.read()
    finally:
        connection.close()


@contextmanager
def rspamd(
    state: Path,
    condition: str = "",
    level: str = "warning",
    extra: str = "",
    filters: str = "",
    resolver: str = "127.0.0.1:22053",
) -> Iterator[Peer]:
    """OSB Bayes in Redis. A message that rspamd declines to classify scores 0.5."""
    settings = {"condition": condition, "level": level, "filters": filters, "resolver": resolver}
    (state / "rspamd.conf").write_text(RSPAMD_CONF % settings + extra)
    (state / "probability.lua").write_text(RSPAMD_LUA)
    redis = ["redis-server", "--bind", "127.0.0.1", "--port", str(REDIS_PORT)]
    redis += ["--save", "", "--dir", str(state)]
    server = ["rspamd", "--no-fork", "--insecure", "-c", str(state / "rspamd.conf")]
    server += [f"--var={name}={state}" for name in ("DBDIR", "RUNDIR", "LOGDIR", "LOCAL_CONFDIR")]
    outcomes: Counter[str] = Counter()

    def score(message: Path) -> float:
        status, body = post(SCAN_PORT, "/checkv2", message.read_bytes())
        if status != 200:
            raise RuntimeError(f"rspamd answered {status} on {message}: {body!r}")
        reply = json.loads(body.decode(errors="replace"))
        return float(reply["symbols"]["PROBABILITY"]["options"][0])

    def learn(message: Path, label: str) -> None:
        status, body = post(LEARN_PORT, f"/learn{label}", message.read_bytes())
        reason = re.sub(r"<.*>|[\d.]+", "", body.decode(errors="replace"))
        outcomes[f"{status} {reason[:90]}"] += 1

    with daemon(redis, REDIS_PORT), daemon(server, SCAN_PORT, LEARN_PORT):
        yield Peer(score, learn)
    print("rspamd learning:", dict(outcomes), file=sys.stderr)


@contextmanager
def crm114(state: Path, flags: str, margin: float) -> Iterator[Peer]:
    """Raw first 16,000 bytes; learn errors and near misses (pR within the margin)."""
    files = {label: state / f"{label}.css" for label in ("spam", "ham")}
    last = 0.0

    def crm(program: str, message: Path) -> str:
        return run(["crm", "-w", "200000", f"-{{ {program} }}"], message, size=16000)

    def train(message: Path, label: str) -> None:
        crm(f"learn <{flags}> ({files[label]}) /[[:graph:]]+/", message)

    def score(message: Path) -> float:
        nonlocal last
        classify = f"classify <{flags}> ({files['spam']} | {files['ham']}) (:s:) /[[:graph:]]+/"
        text = crm(f"isolate (:s:); {{ {classify} }}; output /:*:s:/", message)
        last = float(text.partition("pR:")[2].split()[0])
        return last

    def learn(message: Path, label: str) -> None:
        if (last if label == "spam" else -last) < margin:
            train(message, label)

    for label in files:
        train(Path(os.devnull), label)  # creates the file
    yield Peer(score, learn)


SA_PREFS = """
dns_available no
skip_rbl_checks 1
bayes_path %s/bayes
bayes_auto_learn 0
bayes_auto_expire 0
bayes_min_ham_num 1
bayes_min_spam_num 1
lock_method flock
"""
SA_NETWORK_PLUGINS = r"URIDNSBL|SPF|Pyzor|Razor2|SpamCop|DKIM|DNSEval|AskDNS|HashBL|DMARC"
# The library, not spamd, whose replies round the Bayes probability to 4 digits.
SA_PERL = r"""
use Mail::SpamAssassin; $| = 1;
my ($state, $rules) = @ARGV;
my $sa = Mail::SpamAssassin->new({local_tests_only => 1, dont_copy_prefs => 1,
  rules_filename => $rules, site_rules_filename => "$state/site",
  userprefs_filename => '/dev/null', userstate_dir => $state, home_dir_for_helpers => $state});
$sa->init(1);
while (<STDIN>) {
  chomp; my ($verb, $path) = split /\t/;
  open my $file, '<', $path or die "$path: $!";
  my $mail = $sa->parse($file);
  my $status = $verb eq 'score' ? $sa->check($mail) : $sa->learn($mail, undef, $verb eq 'spam');
  printf "%.17g\n", $verb ne 'score' ? 0 : $status->{bayes_score} // 0.5;
  $status->finish; $mail->finish;
}
"""


def perl_with_spamassassin() -> list[str]:
    if not (UNPACKED / "usr/sbin/spamd").exists():
        sys.exit("SpamAssassin is missing: run sh tests/unpack-spamd.sh spamd")
    folders = [UNPACKED / "usr/share/perl5", *UNPACKED.glob("usr/lib/*/perl5/*")]
    return ["perl", *(f"-I{folder}" for folder in folders)]


def spamassassin_config(state: Path) -> Path:
    """Write state/site without the network plugins; return the rules directory."""
    stock, site, rules = UNPACKED / "usr/share/spamassassin", state / "site", state / "rules"
    site.mkdir()
    pre = "".join(path.read_text() for path in sorted(UNPACKED.glob("etc/spamassassin/*.pre")))
    (site / "init.pre").write_text(re.sub(rf"(?m)^loadplugin .*::({SA_NETWORK_PLUGINS})$", "", pre))
    (site / "local.cf").write_text(SA_PREFS % state)
    rules.mkdir()
    for name in ("10_default_prefs", "20_aux_tlds", "23_bayes", "60_bayes_stopwords"):
        shutil.copy(stock / f"{name}.cf", rules)
    return rules


@contextmanager
def spamassassin(state: Path) -> Iterator[Peer]:
    """The Bayes probability alone."""
    argv = [
        *perl_with_spamassassin(),
        "-e",
        SA_PERL,
        str(state),
        str(spamassassin_config(state)),
    ]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as perl:

        def ask(message: Path, verb: str) -> float:
            assert perl.stdin
            assert perl.stdout
            print(verb, message, sep="\t", file=perl.stdin, flush=True)
            return float(perl.stdout.readline())

        yield Peer(partial(ask, verb="score"), ask)


@contextmanager
def spamd(state: Path, lessons: list[tuple[str, str]], children: int) -> Iterator[int]:
    """SpamAssassin's daemon with Bayes alone, on SPAMD_PORT. Yields its process id. Needs root."""
    with spamassassin(state) as peer:
        for label, path in lessons:
            peer.learn(Path(path), label)
    subprocess.run(["chown", "-R", "nobody", state], check=True)
    argv = [*perl_with_spamassassin(), "-T", f"{UNPACKED}/usr/sbin/spamd", "--local"]
    argv += [f"--configpath={state}/rules", f"--siteconfigpath={state}/site", "--nouser-config"]
    argv += [f"--listen=127.0.0.1:{SPAMD_PORT}", "--username=nobody", "--syslog=stderr"]
    argv += [f"--helper-home-dir={state}"]
    # Its children are never replaced, which favours it.
    argv += ["--round-robin", f"--max-children={children}", "--max-conn-per-child=1000000"]
    with (state / "log").open("wb") as log, daemon(argv, SPAMD_PORT, log=log) as pid:
        yield pid


PEERS: dict[str, Callable[[Path], AbstractContextManager[Peer]]] = {
    "bogofilter": bogofilter,
    "rspamd": rspamd,
    "rspamd-stock": partial(rspamd, condition=RSPAMD_CAN_LEARN),
    "crm114-osbf": partial(crm114, flags="osbf unique microgroom", margin=20),
    "spamassassin-bayes": spamassassin,
}


def isolate() -> None:
    """Re-run this program in a new network namespace, and bring up its lo."""
    if "PEERS_ISOLATED" not in os.environ:
        unshare = ["unshare", "--net"] + (["--map-root-user"] if os.geteuid() else [])
        environment = {**os.environ, "PEERS_ISOLATED": "1"}
        os.execvpe("unshare", [*unshare, sys.executable, *sys.orig_argv[1:]], environment)
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("refusing to run: this network namespace has more than lo")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Score a TREC corpus online with another filter.")
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("index", type=Path)
    parser.add_argument("--limit", type=int, help="use only the first N messages")
    args = parser.parse_args()
    isolate()
    with tempfile.TemporaryDirectory() as state, PEERS[args.peer](Path(state)) as peer:
        for label, name in read_index(args.index)[: args.limit]:
            message = Path(name).absolute()
            print(f"{label}\t{peer.score(message)!r}")
            peer.learn(message, label)


if __name__ == "__main__":
    main()
