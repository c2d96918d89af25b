"""Fitting the regression to the newest lessons."""

from pathlib import Path

import numpy as np
import xxhash

from filterd.classify.layout import HAM, SPAM
from filterd.semantic import opinion_file, regression
from filterd.semantic.encoder import encoder_of
from filterd.semantic.model_files import ModelFiles
from filterd.semantic.opinion_file import Fitted
from filterd.store.lessons import Lessons

_NEWEST = 400  # lessons of each class. The time to fit grows with the cube of this.


def refit(files: ModelFiles, state_dir: Path, lessons: Lessons) -> Fitted:
    """Bring the file up to date. Only lessons that it lacks go through the language model."""
    stamp, position = files.stamp(), lessons.position()
    before = opinion_file.read(state_dir, stamp)
    if before and before.position == position:
        return before
    encoder = encoder_of(files, stamp)
    known = dict(zip(before.keys, before.regression.vectors, strict=True)) if before else {}
    keys, is_spam = [], []
    for label in (HAM, SPAM):
        for _, excerpt in sorted(lessons.excerpts(lessons.search.newest(label, _NEWEST)).items()):
            key = xxhash.xxh3_64_intdigest(b"\n".join((excerpt.subject, excerpt.text)))
            if key not in known:
                known[key] = encoder.embed(excerpt).vector
            keys.append(key)
            is_spam.append(label == SPAM)
    vectors = np.array([known[key] for key in keys], np.float32).reshape(-1, encoder.size)
    fitted = Fitted(stamp, position, keys, regression.fit(vectors, np.array(is_spam, bool)))
    opinion_file.write(state_dir, fitted)
    return fitted
