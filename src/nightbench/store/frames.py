"""Read-only queries, for `nightbench sql` and for Python."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import duckdb
lazy import pandas as pd

from nightbench.config.discovery import default_store
from nightbench.errors import InputError
from nightbench.store import Store

Location = str | os.PathLike[str] | None


def query(sql: str, parameters: Sequence[object] = (), *, store: Location = None) -> pd.DataFrame:
    """Run one read-only query over the store's views. Each `?` in it takes one of the parameters."""
    with selecting(Store(store or default_store()), sql, parameters) as cursor:
        return cursor.df()


def results(store: Location = None) -> pd.DataFrame:
    """The view `results`, oldest first: one row for each tracked case and metric."""
    with Store(store or default_store()).connect() as connection:
        # Through Arrow, its text never becomes Python objects.
        rows = connection.sql("FROM results ORDER BY timestamp, suite, benchmark, params, metric").to_arrow_table()
    frame: pd.DataFrame = rows.to_pandas()
    return frame


@contextmanager
def selecting(store: Store, sql: str, parameters: Sequence[object] = ()) -> Iterator[duckdb.DuckDBPyConnection]:
    """The executed query, ready to fetch from."""
    try:
        with store.connect(samples="samples" in sql.lower()) as connection:
            kinds = [statement.type for statement in connection.extract_statements(sql)]
            if [kind.name for kind in kinds] == ["MULTI"]:
                # So DuckDB calls any statement with a PIVOT. Only a query can stand in brackets.
                sql = f"FROM ({sql.rstrip().removesuffix(';')}\n)"
            elif kinds != [duckdb.StatementType.SELECT]:
                raise InputError("The store is read-only: give one query, such as SELECT * FROM results.")
            yield connection.execute(sql, parameters)
    except duckdb.Error as error:
        raise InputError(str(error)) from None
