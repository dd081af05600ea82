"""Draw the README's picture: ``python -m solvers.picture docs/images/digits.png``."""

from pathlib import Path

import click
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from convexdml import MetricLearnerCV, plots


@click.command()
@click.argument("path", type=click.Path(dir_okay=False, path_type=Path))
def main(path: Path) -> None:
    """Learn from half of the digits 3, 5, 8 and 9, which look alike, and draw the other half."""
    X, y = load_digits(return_X_y=True)
    kept = [digit in (3, 5, 8, 9) for digit in y]
    train, test, y_train, y_test = train_test_split(
        X[kept], y[kept], test_size=0.5, stratify=y[kept], random_state=0
    )
    model = MetricLearnerCV(scoring="map", kernel="auto", random_state=0).fit(train, y_train)
    figure = plots.before_after(model, test, y_test)
    figure.suptitle("Held-out images of four digits that look alike")
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    main()
