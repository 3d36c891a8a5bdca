"""Series and DataFrames as data and as indices."""

import numpy as np
import pytest
from scipy import special, stats

from gradsmith import func

pd = pytest.importorskip("pandas")
TABLE = pd.DataFrame(
    {
        "t": [0.5, 1.0, 2.0, 3.0],
        "y": [1.0, np.nan, 0.4, 0.2],
        "group": [1, 0, 1, 3],
        "on": [True, False] * 2,
    },
    index=list("abcd"),
)


def test_the_derivatives_are_those_of_the_plain_function(model, differentiates):
    differentiates(model)


def residuals_keep_the_meaning_of_a_series(x):
    residual = TABLE["y"] - x[0] * np.exp(-x[1] * TABLE.t)
    residual /= x[2]
    total = (residual**2).sum() + residual.std() + np.std(residual) + np.mean(abs(residual))
    total += residual["c"] + residual.iloc[0] + residual[TABLE.on].mean() + residual.values[3]
    return (
        total + residual.loc["d"] + residual.dropna().to_numpy().prod() + residual.cumsum().iloc[-1]
    )


def columns_as_indices(x):
    filled = np.zeros(4)
    filled[TABLE["on"]] = x[:2]
    np.add.at(filled, TABLE.group, x * TABLE.t)
    codes = pd.Categorical(TABLE.group).codes
    return (
        x[TABLE["group"]] @ filled + x[TABLE.on].sum() + x[codes].prod() + x[pd.Index([0, 1])].sum()
    )


def frames_as_matrices(x):
    design = TABLE[["t", "group"]]
    total = (
        ((design @ x[:2] - TABLE.t) ** 2).sum() + design.dot(x[2:]).var() + np.dot(x, design).sum()
    )
    scaled = design * x[:2]
    return (
        total + scaled.sum(axis=1).prod() + scaled["t"].mean() + TABLE.t.dot(x) + (x @ design).sum()
    )


def functions_of_columns(x):
    total = np.where(TABLE.on, x, TABLE.t).prod() + np.interp(TABLE.t, np.arange(4), x).sum()
    total += (
        np.power(TABLE.t, x[0]).sum() + np.average(x, weights=TABLE.t) + TABLE.t.mul(x[1]).sum()
    )
    return total + np.column_stack([x, TABLE.t]).prod() + np.array([x, TABLE.t]).std()


def rows_one_by_one(x):
    total = sum(x[row.group] * row.t for row in TABLE.itertuples())
    total += sum(x[0] ** row["t"] for _, row in TABLE.iterrows())
    return total + TABLE["t"].iloc[np.argmax(x)] * x[0] + TABLE[np.asarray(x > 1)].t.sum() * x[1]


def functions_applied_to_columns(x):
    return (
        TABLE.t.apply(lambda t: x[0] ** t).sum() + TABLE.apply(lambda r: r.t * x[1], axis=1).sum()
    )


def columns_given_to_scipy(x):
    rate = np.exp(x[0] * TABLE.t)
    total = stats.poisson.logpmf(TABLE.group, rate).std() + stats.norm(rate, x[1]).cdf(1.0).sum()
    return total + special.xlogy(TABLE.y, x[2]).std() + special.ellipk(-rate).var()


def residuals_by_group(x):
    residual = (TABLE.y - x[0] * TABLE.t).fillna(x[1])
    groups = residual.groupby(TABLE.group)
    total = (groups.sum() ** 2).mean() + groups.max()[1] + sum(p.prod() for _, p in groups)
    return total + ((residual - groups.transform("mean")) ** 2).sum() + groups.agg(np.sum).std()


def rearranged_series(x):
    scaled = (x * TABLE.y).where(TABLE.on, x[0])
    total = scaled.shift(1, fill_value=0.5).prod() + scaled.reindex(["d", "z", "a"]).std()
    return total + scaled.tail(2).reset_index(drop=True)[0] * (x * TABLE.y).count()


def tables_of_parameters(x):
    named = pd.Series(x, index=[3, 2, 1, 0])
    total = (
        pd.Series(x, list("pqrs")).q * named[3] * named.std()
        + (TABLE.group.map(named) * TABLE.t).sum()
    )
    total += TABLE.group.map({0: x[0] ** 2, 1: 2.0}).mean()
    frame = pd.DataFrame({"model": x[0] * TABLE.t, "y": TABLE.y[::-1], "free": x})
    return total + ((frame.model - frame["y"]) * frame.free).sum()


def test_a_series_that_shares_a_filled_array_does_not_skip_its_values():
    def loss(x):
        array = np.zeros(4)
        series = pd.Series(array, copy=False)
        array[:] = x
        return series.sum() + x[0]

    with pytest.raises(TypeError, match="kept the array"):
        func.grad(loss)(np.ones(4))


def test_labels_that_differ_are_refused_and_not_taken_by_position():
    with pytest.raises(TypeError, match="align"):
        func.grad(lambda a: (a * TABLE.t - TABLE.t[::-1]).sum())(1.0)


def test_a_table_cannot_take_a_derivative():
    def loss(x):
        table = TABLE.copy()
        table["model"] = x
        return table["model"].sum()

    with pytest.raises(TypeError, match="pandas cannot hold"):
        func.grad(loss)(np.ones(4))


def methods_that_an_array_has_too(x):
    series, frame = x * TABLE.y, x[0] * TABLE[["t", "y"]]
    total = x[series.argmax()] + x[np.argmin(series)] + x[1] * (("a" in series) + 2 * (0 in series))
    total += series.repeat(2).std() + np.transpose(series).std() + series.take([2, 0]).std()
    total += frame.take([3]).squeeze().std() + frame.transpose().sum()["b"]
    return total + x[:2] @ (frame > 0).all().values + x[2:] @ frame.take([1]).any().values


def a_table_that_changes_in_place_under_two_names(x):
    first = second = x[0] * TABLE.t
    first *= x
    return second.sum()


@pytest.mark.parametrize(
    "use", [lambda s, x: s.sum(), lambda s, x: np.sum(s), lambda s, x: s["a"], lambda s, x: x * s]
)
def test_a_plain_table_that_would_have_changed_is_not_read_as_it_was(use):
    def add(series, x):
        series += x

    def loss(x):
        add(series := TABLE.t.copy(), x)
        return np.sum(use(series, x))

    with pytest.raises(TypeError, match="in-place operator"):
        func.grad(loss)(1.0)


def test_the_sum_of_a_series_is_a_number():
    kept = []
    func.grad(lambda x: kept.append((x * TABLE.t).sum()) or kept[0])(2.0)
    assert (type(kept[0]), kept[0]) == (np.float64, 13)


def labels_stay_and_go_where_numpy_leaves_them(x):
    series, frame = x * TABLE.t, x[0] * TABLE[["t", "y"]]
    total = np.asarray(series).std() + np.sum(frame, axis=0).std() + np.mean(frame, 1).std()
    return total + x[1] * np.around(series, 3).std() + divmod(series, 0.37)[1].std()


def a_mask_of_a_whole_table(x):
    frame = x[0] * TABLE[["t", "y"]]
    total = frame[frame > 0.2].sum().prod()
    frame[frame > 0.2] = x[1]
    return total + frame.sum().prod()
