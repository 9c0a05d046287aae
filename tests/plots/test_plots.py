"""Test that each plot shows the selector's values, with any names as labels."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot as plt
from naive import make_data
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import SVC

from permsel import PermutationSelector, plots

TEX_NAMES = ["$a_b$", r"$\nonsense{$"]
COLUMN_NAMES = [*TEX_NAMES, "long " * 30, *(f"x{j}" for j in range(37))]
# They are too long for a tick label, and differ only in the middle.
LONG_NAMES = [f"wavelet-HLL_glszm_SmallArea{level}GrayLevelEmphasis" for level in ("High", "Low")]

pytestmark = pytest.mark.filterwarnings("error:constrained_layout not applied")
parametrize_similar_names = pytest.mark.parametrize(
    ("names", "expected"),
    [
        pytest.param(LONG_NAMES, LONG_NAMES, id="middle"),
        pytest.param(["a  b", "a b"], ["'a  b'", "'a b'"], id="whitespace"),
        pytest.param([7, "7"], ["7", "'7'"], id="type"),
    ],
)


@pytest.fixture(scope="module")
def selector():
    X, y = make_data(n_features=40)
    return PermutationSelector(threshold=-1).fit(pd.DataFrame(X, columns=COLUMN_NAMES), y)


@pytest.fixture(autouse=True)
def render_and_close_figures():
    """Render every figure, because matplotlib raises some errors only then."""
    yield
    for figure_number in plt.get_fignums():
        plt.figure(figure_number).canvas.draw()
    plt.close("all")


def get_texts(text_artists):
    return [artist.get_text() for artist in text_artists]


def get_annotated_counts(ax):
    return [int(text) for text in get_texts(ax.texts)]


def draw_feature_axes(selector):
    """Return the axes of every plot that lists features."""
    return [
        plots.importances(selector),
        plots.segments(selector),
        plots.folds(selector).axes[0],
        plots.compare(selector).axes[0],
    ]


def test_importances_values_and_tex_names(selector):
    _, ax = plt.subplots()
    assert plots.importances(selector, ax=ax) is ax
    labels = ax.get_yticklabels()
    assert len(labels) == 25
    assert set(TEX_NAMES) <= set(get_texts(labels[:3]))
    assert not any(label.get_parse_math() for label in labels)
    markers, _, _ = ax.containers[0].lines
    assert markers.get_xdata()[0] == selector.feature_importances_.max()


def test_importances_dominant_feature_annotated():
    X, y = make_data()
    selector = PermutationSelector(Ridge(), keep=[4]).fit(X, y + 5 * X[:, 0])
    ax = plots.importances(selector)
    _, upper_limit = ax.get_xlim()
    assert upper_limit < selector.feature_importances_[0] / 5
    assert ax.texts[0].get_text().startswith(f"{selector.feature_importances_[0]:#.3g}")


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({"estimator": Ridge(), "keep": [4]}, ["significant", "otherwise selected", "dropped"]),
        ({"alpha": 1e-300}, ["rescued", "dropped"]),
    ],
    ids=["forced", "rescued"],
)
def test_importances_style_by_reason(params, expected):
    ax = plots.importances(PermutationSelector(**params).fit(*make_data()))
    assert [container.get_label() for container in ax.containers] == expected


def test_folds_panel_values(selector):
    bar_widths = [ax.patches[0].get_width() for ax in plots.folds(selector).axes]
    fold_importances = selector.fold_importances_[:, selector.feature_importances_.argmax()]
    np.testing.assert_allclose(bar_widths, [*fold_importances, fold_importances.mean()])


def test_compare_built_in_importances_normalized(selector):
    built_in_ax, _ = plots.compare(selector, top=None).axes
    assert sum(bar.get_width() for bar in built_in_ax.patches) == pytest.approx(1)


def test_predictions_regression(selector):
    _, y = make_data(n_features=40)
    points = plots.predictions(selector, y).axes[2].collections[0].get_offsets()
    expected = [y[selector.test_indices_[2]], selector.oof_predictions_[2]]
    np.testing.assert_array_equal(points.T, expected)
    with pytest.raises(ValueError, match=r"300 rows.*\(299,\)"):
        plots.predictions(selector, y[1:])


@pytest.mark.parametrize("estimator", [None, SVC()], ids=["probabilities", "labels"])
def test_predictions_multiclass_counts(estimator):
    X, y = make_data(task="multiclass")
    y = np.array(["$a", "$b$", "c"])[y]
    figure = plots.predictions(PermutationSelector(estimator).fit(X, y), y)
    confusion = np.sum([get_annotated_counts(ax) for ax in figure.axes], axis=0).reshape(3, 3)
    _, class_counts = np.unique(y, return_counts=True)
    np.testing.assert_array_equal(confusion.sum(axis=0), class_counts)


def test_predictions_interval_labels():
    X, y = make_data()
    y = pd.qcut(y, 3)
    figure = plots.predictions(PermutationSelector().fit(X, y), y)
    assert sum(sum(get_annotated_counts(ax)) for ax in figure.axes) == 300


def test_predictions_binary_rare_class():
    X, y = make_data(n_samples=2000)
    y = np.where(y > np.quantile(y, 0.98), "rare", "$common")
    selector = PermutationSelector(scoring="roc_auc").fit(X, y)
    roc_ax, calibration_ax = plots.predictions(selector, y).axes
    pooled_curve = roc_ax.lines[5]
    area = np.trapezoid(pooled_curve.get_ydata(), pooled_curve.get_xdata())
    assert area == pytest.approx(selector.cv_scores_.mean(), abs=0.02)
    assert calibration_ax.lines[0].get_ydata().max() > 0.2

    selector = PermutationSelector(SVC(), rescue=False).fit(X, y)
    (confusion_ax,) = plots.predictions(selector, y).axes
    assert sum(get_annotated_counts(confusion_ax)) == 2000


def test_predictions_survival_events_separate():
    X, y = make_data()
    has_event = X[:, 4] > 0
    y_survival = np.rec.fromarrays([has_event, np.exp(y)])
    axes = plots.predictions(PermutationSelector().fit(X, y_survival), y_survival).axes
    assert sum(len(ax.collections[1].get_offsets()) for ax in axes) == has_event.sum()


def test_rescue_path_marks_selection(selector):
    assert plots.rescue_path(selector).lines[-1].get_xdata() == [selector.support_.sum()]


@pytest.mark.parametrize(("scoring", "sign"), [(None, -1), ("r2", 1)], ids=["loss", "score"])
def test_rescue_path_confidence_band(scoring, sign):
    selector = PermutationSelector(scoring=scoring, max_features=2).fit(*make_data(n_features=8))
    score = selector.selection_score_
    ax = plots.rescue_path(selector)
    assert ax.lines[-1].get_xydata().tolist() == [[2, sign * score["score"]]]
    assert ax.lines[-1].get_label().endswith(f" {sign * score['score']:#.3g}")
    band_x, band_y = ax.collections[0].get_paths()[0].vertices.T
    bounds = np.unique(sign * band_y[band_x == 2]) - selector.cv_scores_.mean()
    np.testing.assert_allclose(bounds, [score["low"], score["high"]])


def test_rescue_path_without_rescue(regression_data):
    selector = PermutationSelector(Ridge(), rescue=False).fit(*regression_data)
    assert get_texts(plots.rescue_path(selector).texts) == ["No feature subset was scored."]


def test_segments_values():
    X, y = make_data(task="multiclass")
    selector = PermutationSelector().fit(X, np.array(["$a", r"$\no{$", "c"])[y])
    values = [float(text) for text in get_texts(plots.segments(selector, top=1).texts)]
    expected = selector.segment_importances_[:, selector.feature_importances_.argmax()]
    np.testing.assert_allclose(values, expected, rtol=0.01)


def test_plot_not_fitted_error():
    with pytest.raises(NotFittedError):
        plots.importances(PermutationSelector())


@pytest.mark.parametrize(
    ("plot", "options", "message"),
    [
        (plots.compare, {}, "requires an estimator with built-in importances"),
        (plots.rescue_path, {"money": True}, "money=True requires a selector with costs"),
        (plots.segments, {"outputs": True}, "outputs=True requires .* a multi-output y"),
        (plots.importances, {"top": 0}, "top must be None or at least 1, got 0"),
    ],
    ids=["compare", "money", "outputs", "top"],
)
def test_plot_invalid_request_errors(plot, options, message):
    selector = PermutationSelector(SVC(), rescue=False).fit(*make_data(task="binary"))
    with pytest.raises(ValueError, match=message):
        plot(selector, **options)
    assert plt.get_fignums() == []


def test_segments_without_segments_error(selector):
    with pytest.raises(ValueError, match="requires a selector fitted with by"):
        plots.segments(selector)


@pytest.mark.parametrize(
    ("scoring", "name", "sign", "importance_direction", "better_direction"),
    [
        ("neg_root_mean_squared_error", "RMSE", -1, "increase", "lower"),
        ("r2", "R²", 1, "decrease", "higher"),
    ],
    ids=["loss", "score"],
)
def test_plot_metric_labels(scoring, name, sign, importance_direction, better_direction):
    X, y = make_data()
    selector = PermutationSelector(scoring=scoring).fit(X, y)
    importance_label = plots.importances(selector).get_xlabel()
    assert importance_label == f"{importance_direction} in {name} after permutation (90% CI)"
    score_label = plots.rescue_path(selector).get_ylabel()
    assert score_label == f"cross-validated {name} ({better_direction} is better)"
    title = plots.predictions(selector, y).axes[0].get_title()
    assert title == f"fold 1: {name} {sign * selector.cv_scores_[0]:#.3g}"


def test_plot_feature_group_listed_once():
    X, y = make_data(n_features=12)
    X = pd.DataFrame(X).add_prefix("x")
    groups = {"bureau": list(X)[:8], "bank": list(X)[8:11]}
    selector = PermutationSelector(feature_groups=groups).fit(X, y, by=X["x0"] > 0)
    for ax in draw_feature_axes(selector):
        labels = sorted(get_texts(ax.get_yticklabels()))
        assert labels == ["bank (3 columns)", "bureau (8 columns)", "x11"]
    built_in_ax, _ = plots.compare(selector).axes
    assert sum(bar.get_width() for bar in built_in_ax.patches) == pytest.approx(1)


@parametrize_similar_names
def test_plot_similar_feature_names_distinct(names, expected):
    X, y = make_data()
    X = pd.DataFrame(X[:, :2], columns=pd.Index(names, dtype=object))
    selector = PermutationSelector(rescue=False).fit(X, y > 0)
    for ax in draw_feature_axes(selector):
        assert get_texts(ax.get_yticklabels()) == expected


@parametrize_similar_names
def test_segments_similar_names_distinct(names, expected):
    X, y = make_data()
    y = pd.DataFrame(np.c_[y, X[:, 0] + X[:, 3]], columns=pd.Index(names, dtype=object))
    selector = PermutationSelector(Ridge(), rescue=False)
    selector.fit(X, y, by=np.array(names * 150, dtype=object))
    assert get_texts(plots.segments(selector, outputs=True).get_xticklabels()) == expected
    segment_labels = get_texts(plots.segments(selector).get_xticklabels())
    assert set(segment_labels) == {f"{name} (50%)" for name in expected}


def test_predictions_similar_class_names_distinct():
    X, y = make_data(task="multiclass")
    y = np.array([*LONG_NAMES, "other"])[y]
    selector = PermutationSelector(LogisticRegression(), rescue=False).fit(X, y)
    ax = plots.predictions(selector, y).axes[0]
    assert get_texts(ax.get_xticklabels()) == ["other", *LONG_NAMES]


def test_kept_features_are_plotted_first(regression_data):
    selector = PermutationSelector(keep=[7], rescue=False).fit(*regression_data)
    labels = plots.importances(selector, top=4).get_yticklabels()
    assert {label.get_text() for label in labels} == {"x0", "x1", "x2", "x7"}
