"""Comparing token tables, whose files also depend on how the lessons were grouped."""

import xxhash

from filterd.store.table_file import TableFile


def contents(model):
    table = model.table.copy()
    arrays = table.rows, table.certainties, model.imported_table
    return model.taught, model.imported, [xxhash.xxh3_128_digest(values) for values in arrays]


def table_of(site):
    model, position = TableFile(site.state / "tokens.db").snapshot
    return position, contents(model)
