"""How a user's report stands to what the token table says of its message."""

from statistics import median

from filterd.classify import odds
from filterd.classify.layout import HAM, SPAM
from filterd.classify.model import Model
from filterd.mail.excerpt import Excerpt
from filterd.settings import Settings
from filterd.store.lesson_search import Stance
from filterd.store.lessons import Lessons

# Indicators beyond which a score is confident, and beyond which a report has nothing to change.
_CONFIDENT_HAM, _CONFIDENT_SPAM = 0.1, 0.99
_CERTAIN_HAM, _CERTAIN_SPAM = 0.02, 0.99
# The same bounds as _CONFIDENT, as shares of the way from typical ham to typical spam.
_LIKE_HAM, _LIKE_SPAM = 0.35, 0.7
_SAMPLE = 30  # lessons of each class that show what is typical
_LOST_HAM, _LOST_SPAM = 0.1, 0.95  # indicators beyond which a lesson is misjudged
_MISJUDGED = 4  # of the newest _SAMPLE lessons of a class, in a table that has been harmed


class Judge:
    """Scores the reports of one command, each in the light of those learned before it."""

    def __init__(self, settings: Settings, lessons: Lessons, model: Model) -> None:
        self._settings = settings
        self._lessons = lessons
        self.totals = model.totals
        self._model = self._shared_model = model
        self._unlearned: list[tuple[Excerpt, int]] = []
        self._samples: dict[tuple[int, bool], list[Excerpt]] = {}
        self._misjudged: dict[int, int] = {}
        self._typical: list[float] = []

    def learn(self, excerpt: Excerpt, label: int) -> None:
        self._unlearned.append((excerpt, label))

    def stance(self, excerpt: Excerpt, label: int, *, may_have_drifted: bool) -> Stance:
        """Say whether a report agrees with the message's score, contradicts it, or neither.

        A few wrong lessons move all scores so far that further ones seem to be close calls. With
        `may_have_drifted`, the score is also compared with those of known ham and spam, which have
        moved with it.
        """
        if not all(self.totals):
            return "unsure"
        score, thresholds = self._score(excerpt), self._settings.thresholds
        indicator = odds.probability(score)
        place = self._place(score) if may_have_drifted else 0.5
        if label == SPAM:
            agrees = indicator >= thresholds.spam
            contradicts = indicator < _CONFIDENT_HAM or place < _LIKE_HAM
        else:
            agrees = indicator < thresholds.unsure
            contradicts = indicator > _CONFIDENT_SPAM or place > _LIKE_SPAM
        return "contradicts" if contradicts else "agrees" if agrees else "unsure"

    def leans_too_far(self, label: int) -> bool:
        """Tell whether the newest lessons of the other class have been pulled toward `label`.

        That is a sign of wrong reports, whose mail has only features that the other class shares.
        """
        self._catch_up()
        if label not in self._misjudged:
            scores = map(self._score, self._known(1 - label, newest=True))
            self._misjudged[label] = sum(
                x > _LOST_HAM if label == SPAM else x < _LOST_SPAM
                for x in map(odds.probability, scores)
            )
        return self._misjudged[label] >= _MISJUDGED

    def is_certain(self, excerpt: Excerpt, label: int) -> bool:
        indicator = odds.probability(self._score(excerpt))
        return indicator > _CERTAIN_SPAM if label == SPAM else indicator < _CERTAIN_HAM

    def _place(self, score: float) -> float:
        """Return 0 for the score of typical ham, and 1 for that of typical spam."""
        if not self._typical and all(samples := [self._known(HAM), self._known(SPAM)]):
            self._typical = [median(map(self._score, sample)) for sample in samples]
        if not self._typical or self._typical[SPAM] <= self._typical[HAM]:
            return 0.5
        return (score - self._typical[HAM]) / (self._typical[SPAM] - self._typical[HAM])

    def _known(self, label: int, *, newest: bool = False) -> list[Excerpt]:
        if (label, newest) not in self._samples:
            seqs = self._lessons.search.undoubted(label, _SAMPLE, newest=newest)
            found = self._lessons.excerpts(seqs)
            self._samples[label, newest] = [found[seq] for seq in sorted(found)]
        return self._samples[label, newest]

    def _score(self, excerpt: Excerpt) -> float:
        self._catch_up()
        return self._model.score(excerpt, self._settings.classifier).log_odds

    def _catch_up(self) -> None:
        # Reports are learned on a copy, since other threads score with the shared model.
        if self._unlearned and self._model is self._shared_model:
            self._model = self._shared_model.copy()
        for report, label in self._unlearned:
            others = self._known(1 - label)
            rehearsed = others[sum(self._model.lessons) % len(others)] if others else None
            self._model.learn(report, label, rehearsed)
            self._typical, self._misjudged = [], {}
        self._unlearned.clear()
