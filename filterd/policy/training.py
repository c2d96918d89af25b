"""How training stands, in plain words."""

from filterd.classify.standing import Standing


def describe(standing: Standing) -> str:
    stage, totals, wanted, misjudged, measured = standing
    if stage == "untrained":
        return (
            "Untrained: every verdict is unsure until both ham and spam have been taught,"
            " and reject and quarantine are held back."
        )
    if stage == "starter set":
        return (
            "Starting: until both ham and spam have been taught, mail is tagged by the built-in"
            " starter set, and reject and quarantine are held back."
        )
    if stage == "learning":
        more = " and ".join(f"{count} more {k}" for k, count in wanted._asdict().items() if count)
        text = (
            "Learning: mail is scored and tagged, but reject and quarantine are held back"
            f" until {more} have been taught."
        )
        if misjudged and wanted.ham:
            text += (
                f" Of the last {measured} ham lessons, {misjudged} looked like certain spam"
                " before being learned: check their labels, and teach ordinary ham too."
            )
        return text
    if totals.spam > 2 * totals.ham:
        return "Trained, but on far more spam than ham: teach more ham to catch more spam."
    return "Trained: all thresholds are in force."
