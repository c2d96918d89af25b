"""The one way to teach, forget or import, whoever asks for it."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice

from filterd import log
from filterd.checks.findings import Findings
from filterd.checks.settlements import can_be_rescued
from filterd.classify.layout import LABELS, Label
from filterd.classify.terms import TermCounts, is_same_wordlist
from filterd.learning.allowance import Allowances, oldest_that_counts
from filterd.learning.batch import Batch
from filterd.learning.judge import Judge
from filterd.learning.lesson import Lesson, Outcome, compressed_excerpts, user_name
from filterd.learning.opinion import SecondOpinion
from filterd.learning.review import Review, Selection
from filterd.learning.settling import Settling
from filterd.learning.token_table import TokenTable
from filterd.learning.trainer import Progress
from filterd.mail.header import read_message_header
from filterd.mail.identity import identity as identity_of
from filterd.mail.reading import read_excerpt
from filterd.mail.scan import Data
from filterd.mail.subject_tag import untagged, without_tags
from filterd.mail.text import printable
from filterd.parallel import Runner, in_turn
from filterd.settings import Settings
from filterd.store.lessons import AT_ONCE, Lessons


class Learning:
    """A change is durable when a method returns. `table` learns it when it is next updated."""

    def __init__(
        self,
        settings: Settings,
        lessons: Lessons,
        progress: Progress = iter,
        runner: Runner = in_turn,
    ) -> None:
        self._settings = settings
        self._lessons = lessons
        self.settling = Settling(lessons, settings.state_dir)
        self.review = Review(lessons, self.settling.try_to_publish)
        self.table = TokenTable(
            settings.state_dir, lessons, settings.lessons.keep, progress, runner
        )
        self.opinion: SecondOpinion | None = None
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        self._settings = settings
        self.table.keep = settings.lessons.keep
        if not settings.semantic:
            self.opinion = None
        elif not self.opinion or self.opinion.model != settings.semantic.model:
            self.opinion = SecondOpinion(settings.semantic.model, settings.state_dir, self._lessons)

    def teach(self, lesson: Lesson) -> Outcome:
        """Keep a lesson, durably."""
        ((_, outcome),) = self.teach_all([lesson])
        return outcome

    def teach_all(self, lessons: Iterable[Lesson]) -> Iterator[tuple[Lesson, Outcome]]:
        """Keep lessons that were each given on purpose, and yield each once it is durable."""
        for lesson, _, outcome in self._insert_all(lessons, Batch(self._lessons), in_bulk=False):
            yield lesson, outcome

    def teach_in_bulk(self, lessons: Iterable[Lesson]) -> Iterator[tuple[Lesson, Outcome]]:
        """As `teach_all`, for whole mailboxes, which may be read again every night.

        Such lessons neither restore one that `lessons.keep` dropped nor undo a correction. But if
        most messages of a mailbox have the other label, teaching it counts as correcting them all.
        """
        stream = iter(lessons)
        first = list(islice(stream, 2))
        if len(first) < 2:
            yield from self.teach_all(first)
            return
        batch = Batch(self._lessons)
        read: dict[Label, set[str]] = {label: set() for label in LABELS}
        opposed: Counter[Label] = Counter()
        overruled = []
        for lesson, identity, outcome in self._insert_all(
            chain(first, stream), batch, in_bulk=True
        ):
            if identity not in read[lesson.label]:
                read[lesson.label].add(identity)
                opposed[lesson.label] += outcome in ("relabelled", "overruled")
            if outcome == "overruled":
                overruled.append((lesson, identity))
            else:
                yield lesson, outcome
        corrections = []
        for lesson, identity in overruled:
            is_in_both = all(identity in identities for identities in read.values())
            if 2 * opposed[lesson.label] > len(read[lesson.label]) and not is_in_both:
                corrections.append(lesson)
            else:
                yield lesson, "overruled"
        for lesson, _, outcome in self._insert_all(corrections, batch, in_bulk=False):
            yield lesson, outcome

    def forget(self, messages: Iterable[Data]) -> tuple[int, int]:
        """Erase the lessons on these messages. Return how many were known, and out of how many."""
        identities = set(self._identities_of(messages))
        known = self._lessons.remove(identities)
        self.settling.try_to_publish()
        return known, len(identities)

    def can_allow_sender(self, data: Data, message_id: str = "") -> bool:
        """Tell whether a message was authenticated, so that a rescue counts for its sender."""
        return can_be_rescued(read_message_header(data), self.findings_on(data, "", message_id))

    def allow_sender(self, user: str, data: Data, message_id: str = "") -> bool:
        """Settle a message's sender or list as wanted by a user, if that can count."""
        if not self.can_allow_sender(data, message_id):
            return False
        (identity,) = self._identities_of([data])
        self.settling.rescue(user_name(user), identity, data)
        return True

    def withdraw(self, user: str, data: Data) -> bool:
        """Undo one user's reports on a message, and tell whether there were any."""
        (identity,) = self._identities_of([data])
        selection = Selection(user_name(user), identity=identity)
        if is_reported := bool(
            self._lessons.search.every(selection) or self._lessons.settlements.exists(selection)
        ):
            self.review.undo(selection)
        return is_reported

    def add_import(self, counts: TermCounts, source: str) -> Outcome:
        """Keep imported counts, in place of any of the same words or the same wordlist."""
        words = sorted({term.word for term in counts.terms})
        identity = hashlib.sha256("\n".join(words).encode()).hexdigest()[:32]
        counts = counts._replace(terms=sorted(counts.terms))
        # Compared outside a transaction, because large dumps would hold up the quarantine.
        old = {
            key: other
            for key, other in self._lessons.imports()
            if key == identity or is_same_wordlist(other, counts)
        }
        if old == {identity: counts}:
            return "known"
        self._lessons.replace_imports(old, identity, source, counts)
        return "relabelled" if old else "learned"

    def forget_imports(self) -> int:
        return self._lessons.remove_imports()

    def expire_waiting(self) -> None:
        self._lessons.expire_waiting(oldest_that_counts())

    def label_of(self, data: Data) -> Label | None:
        found = self._lessons.newest(list(self._identities_of([data])))
        return next((LABELS[label] for _, label in found.values()), None)

    def findings_on(self, data: Data, identity: str = "", message_id: str = "") -> Findings | None:
        """Return what the checks found when this message arrived, if that is still kept."""
        given = message_id or read_message_header(data).first("x-spam-indicator-id")[:100].strip()
        identity = identity or identity_of(self._untagged(data))
        return self._lessons.findings.of_copy(identity, printable(given))

    def with_facts(self, lesson: Lesson) -> Lesson:
        lesson = self._without_tags(lesson)
        if lesson.excerpt.facts or not (found := self.findings_on(lesson.data, lesson.identity)):
            return lesson
        return lesson._replace(excerpt=lesson.excerpt._replace(facts=found.tokens()))

    def _insert_all(
        self, lessons: Iterable[Lesson], batch: Batch, *, in_bulk: bool
    ) -> Iterator[tuple[Lesson, str, Outcome]]:
        find, digests = self._identity_finder(), list[Lesson]()
        lessons = self._without_digests(lessons, digests)
        has_findings = not self._lessons.findings.is_empty()

        def prepared(lesson: Lesson) -> Lesson:
            lesson = self.with_facts(lesson) if has_findings else self._without_tags(lesson)
            # What lies in a mailbox was mostly put there by a filter, and is no report.
            if lesson.user and lesson.data and lesson.way != "bootstrap":
                found = self.findings_on(lesson.data, lesson.identity) if has_findings else None
                lesson = self.settling.prepared(lesson, found)
            return lesson._replace(identity=find(lesson.data, lesson.identity), data=b"")

        stream = map(prepared, lessons)
        while page := list(islice(stream, AT_ONCE)):
            outcomes = self._insert(page, batch, in_bulk)
            if any(lesson.settlement for lesson in page):
                self.settling.try_to_publish()
            yield from zip(page, (lesson.identity for lesson in page), outcomes, strict=True)
        self._release_borne_out(batch.correctors)
        yield from ((lesson, lesson.identity, "ignored") for lesson in digests)

    def _untagged(self, data: Data) -> Data:
        return untagged(data, tags) if (tags := self._settings.subject_tags) else data

    def _without_tags(self, lesson: Lesson) -> Lesson:
        """Our subject tag would give the label away, and make a tagged copy another message."""
        if not (tags := self._settings.subject_tags):
            return lesson
        excerpt = lesson.excerpt
        if (data := untagged(lesson.data, tags)) is not lesson.data:
            excerpt = read_excerpt(data)._replace(facts=excerpt.facts)
            lesson = lesson._replace(data=data, identity=identity_of(data))
        return lesson._replace(excerpt=without_tags(excerpt, tags))

    def _without_digests(self, lessons: Iterable[Lesson], found: list[Lesson]) -> Iterator[Lesson]:
        """Our own digests are full of the subjects of spam, so neither label suits them."""
        for lesson in lessons:
            if self._lessons.digests.is_own(lesson.data):
                found.append(lesson._replace(data=b""))
            else:
                yield lesson

    def _insert(self, lessons: list[Lesson], batch: Batch, in_bulk: bool) -> list[Outcome]:
        excerpts = compressed_excerpts(lessons)
        outcomes: list[Outcome] = []
        while (done := len(outcomes)) < len(lessons):
            if not batch.allowances and any(lesson.user for lesson in lessons):
                batch.allowances = Allowances(self._lessons.search, self._judge())
            with self._lessons.transaction():
                outcomes += batch.insert(lessons[done:], excerpts[done:], in_bulk=in_bulk)
                if not batch.allowances or not batch.allowances.suspects:
                    continue
                user = lessons[len(outcomes) - 1].user
                suspended = self.review.suspend(user, batch.allowances.suspects)
            log.warning("reports-suspended", user=user, count=len(suspended))
            batch.allowances = None
            outcomes = [
                "waiting" if x.user == user and x.identity in suspended else outcome
                for x, outcome in zip(lessons, outcomes, strict=False)
            ]
        return outcomes

    def _judge(self) -> Judge:
        return Judge(self._settings, self._lessons, self.table.latest(provisional=True))

    def _release_borne_out(self, correctors: set[tuple[str, int]]) -> None:
        """Let in waiting reports of mail that other users' reports have put beyond doubt."""
        if not correctors:
            return
        waiting = [
            record
            for record in self._lessons.search.find(Selection(only_waiting=True), AT_ONCE)
            if any(user != record.user and label == record.label for user, label in correctors)
        ]
        if not waiting:
            return
        taught = self._lessons.newest([record.identity for record in waiting])
        excerpts = self._lessons.excerpts([r.seq for r in waiting if r.identity not in taught])
        is_certain = self._judge().is_certain
        ids = [r.seq for r in waiting if r.seq in excerpts and is_certain(excerpts[r.seq], r.label)]
        if ids:
            self.review.approve(Selection(ids=tuple(ids)))

    def _identities_of(self, messages: Iterable[Data]) -> Iterator[str]:
        find = self._identity_finder()
        return (find(data, identity_of(data)) for data in map(self._untagged, messages))

    def _identity_finder(self) -> Callable[[Data, str], str]:
        """Return a function from a message and its identity to the one that it is stored under."""
        if not self._lessons.has_format_1():
            return lambda _, identity: identity
        from filterd.store.format_1.identity import identities as old_identities

        def find(data: Data, identity: str) -> str:
            old = old_identities(data)
            stored = {*self._lessons.newest(old), *(name for name, _ in self._lessons.retired(old))}
            return next((name for name in old if name in stored), identity)

        return find
