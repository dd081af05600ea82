"""Opening queries, documents and judgements, and telling the user what was read."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from convexdml import storage
from convexdml.cli._inputs import digest_of
from convexdml.cli._terminal import Printer, show_activity
from convexdml.cli.readers import (
    Embeddings,
    InputError,
    Qrels,
    ReadOptions,
    listing,
    read_embeddings,
    read_qrels,
)

# `adapt` keeps the digests of its files under this key of a model's metadata.
METADATA_KEY = "convexdml.adapt"


@dataclass(frozen=True, kw_only=True)
class Collection(ReadOptions):
    """The files of a search task. The reading options are for the judgements."""

    queries: Path
    documents: Path
    qrels: Path | None
    query_ids: str | None
    document_ids: str | None

    @property
    def files(self) -> list[Path]:
        """Every file that is read."""
        paths = (self.queries, self.documents, self.qrels, self.query_ids, self.document_ids)
        return [Path(path) for path in paths if path and Path(path).exists()]

    def read_sides(self, printer: Printer, width: int | None) -> tuple[Embeddings, Embeddings]:
        """Read the queries and the documents, which must have one width."""
        queries = read_side(printer, "queries", self.queries, self.query_ids, "--query-ids", width)
        documents = read_side(
            printer, "documents", self.documents, self.document_ids, "--document-ids", width
        )
        if queries.X.shape[1] != documents.X.shape[1]:
            raise InputError(
                f"The queries of {queries.path} have {queries.X.shape[1]:,} columns, but the "
                f"documents of {documents.path} have {documents.X.shape[1]:,}. "
                "Embed both with the same model."
            )
        return queries, documents

    def read_qrels(
        self, printer: Printer, queries: Embeddings, documents: Embeddings, role: str = "qrels"
    ) -> Qrels:
        """Read the judgements, and count those that cannot be used as they stand."""
        assert self.qrels is not None
        with show_activity(f"Reading {self.qrels}"):
            qrels = read_qrels(self.qrels, self, queries, documents)
        n_relevant, n_answered = int((qrels.rows[:, 2] > 0).sum()), len(qrels.answered)
        notes = qrels.notes + [
            f"{len(ids):,} {outcome}: {listing(ids, 3)}."
            for ids, outcome in (
                (
                    qrels.unknown_documents,
                    "judged document(s) are not in the corpus, and count as not found",
                ),
                (qrels.unknown_queries, "judged queries have no embedding, and are left out"),
                (qrels.unanswered, "queries have no relevant document, and are left out"),
            )
            if ids
        ]
        if n_copies := len(qrels.own_copies):
            notes.append(f"{n_copies:,} queries have their own id in the corpus, and skip it.")
        printer.say(
            f"Read {self.qrels}: {', '.join(qrels.form)}",
            f"  Judgements {len(qrels.rows):,}, "
            + (
                f"of which {n_relevant:,} have a grade above 0" if qrels.has_grades else "no grades"
            ),
            f"  Queries    {n_answered:,} of {len(queries.X):,} have a relevant document, "
            "and are used",
            *(f"  Note       {note}" for note in notes),
        )
        facts = {"file": str(self.qrels), "form": qrels.form, "notes": notes}
        counts = {"count": len(qrels.rows), "n_relevant": n_relevant, "n_queries": n_answered}
        names = ("unanswered", "unknown_queries", "unknown_documents")
        left_out = {name: getattr(qrels, name) for name in names} | {"n_own_copies": n_copies}
        printer.record(**{role: facts | counts | left_out})
        return qrels


def read_side(
    printer: Printer, role: str, path: Path, ids: str | None, option: str, width: int | None
) -> Embeddings:
    """Read one file of embeddings, for a model of this width if there is one."""
    with show_activity(f"Reading {path}"):
        side = read_embeddings(path, ids, option)
    n_rows, n_features = side.X.shape
    others = [name for name in side.carried.columns if name != side.key]
    printer.say(
        f"Read {path}: {n_rows:,} embeddings of {n_features:,} columns",
        f"  Ids        {side.origin}",
        *([f"  Set aside  {listing(others)}"] if others else []),
    )
    facts = {"file": str(path), "rows_read": n_rows, "n_features": n_features}
    printer.record(**{role: facts | {"ids": side.origin, "set_aside": others}})
    if width not in (None, n_features):
        raise InputError(
            f"The embeddings of {path} have {n_features:,} columns, but the adapter was fitted "
            f"to {width:,}. Give it those of the same embedding model, not yet mapped."
        )
    return side


def role_in_fit(model_path: Path, X: Any) -> list[str]:
    """Return what these rows were to `adapt`: its queries, its documents or its judged queries."""
    digests, digest = storage.read_metadata(model_path).get(METADATA_KEY, {}), digest_of(X)
    return [role for role in ("queries", "documents", "judged") if digests.get(role) == digest]
