"""`lessons`: who taught what, and the reports that wait."""

import time

from filterd.cli.context import Context, say, say_json
from filterd.errors import UsageError
from filterd.learning.review import Selection, select


def lessons(context: Context) -> None:
    arguments, review = context.arguments, context.learning.review
    chosen = selection(
        context, only_waiting=arguments.waiting or arguments.approve or arguments.drop
    )
    if arguments.approve or arguments.drop:
        if arguments.user is None and not arguments.id:
            raise UsageError("name the reports, with --user ADDRESS or --id ID")
        review.check(chosen)
        if arguments.approve:
            say(f"Approved {review.approve(chosen)} waiting reports.")
            context.learning.table.latest()
        else:
            say(f"Dropped {review.undo(chosen).dropped} waiting reports.")
        return
    for lesson in review.all(chosen):
        if arguments.json:
            say_json(lesson.as_json())
            continue
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(lesson.time))
        say(
            f"{lesson.id:<6}  {when}  {lesson.label:4}  {lesson.state}  {lesson.user or '-'}"
            f"  {lesson.way or '-'}  {lesson.subject or '(no subject)'}"
        )


def selection(context: Context, *, only_waiting: bool = False) -> Selection:
    arguments = context.arguments
    return select(arguments.user, arguments.since, arguments.id or None, only_waiting=only_waiting)
