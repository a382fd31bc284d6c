"""`map_partitions` on a real local Spark."""

import os
import shutil
import sys
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

import apportion as ap

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    sql = pytest.importorskip("pyspark.sql")
    if not (shutil.which("java") or os.environ.get("JAVA_HOME")):
        pytest.skip("Spark needs Java")
    settings = {
        "spark.master": "local[1]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.sql.execution.arrow.maxRecordsPerBatch": "7",
        "spark.sql.warehouse.dir": str(tmp_path_factory.mktemp("warehouse")),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        session = sql.SparkSession.builder.config(map=settings).getOrCreate()
        yield session
        session.stop()


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    columns = {
        "day": [date(2024, 1, 1) + timedelta(i) for i in range(40)],
        "net.income": rng.normal(size=40),
        "children": [None if i % 9 == 4 else i % 3 for i in range(40)],
        "region": rng.choice(["north", "south"], 40).tolist(),
    }
    return pd.DataFrame(columns)


def in_spark(spark, rows):
    records = rows.astype(object).where(rows.notna(), None).to_numpy().tolist()
    return spark.createDataFrame(records, list(rows)).repartition(3)


def test_a_booster_with_categories_nulls_and_labels(spark, rows):
    lightgbm = pytest.importorskip("lightgbm")
    table = rows.set_index("day").astype({"region": "category"})
    classes = (table["net.income"] > 0) * 1 + (table.region == "north") + (table.children == 1)
    model = lightgbm.LGBMClassifier(n_estimators=3, min_child_samples=3, verbose=-1)
    options = {"background": table, "estimand": "shapley-interactions"}
    explainer = ap.Explainer(model.fit(table, classes), **options)
    frame = in_spark(spark, rows)
    frame = frame.withColumn("children", frame.children.cast("int"))
    lines = (
        explainer.map_partitions(frame, index="day").toPandas().sort_values("row", kind="stable")
    )
    expected = explainer(table).to_frame(complete=True)
    assert list(lines) == [*expected, "converged"] and lines.converged.all()
    assert list(lines.row) == list(table.index.repeat(len(lines) // 40))
    assert list(lines.output) == list(expected.output)
    assert list(lines.partner.fillna("")) == list(expected.partner.fillna(""))
    np.testing.assert_allclose(lines.value, expected.value, atol=1e-12)
    assert lines.query("player == 'region'").value.abs().max() > 0.01


def test_outcomes_and_rows_without_labels(spark, rows):
    table = pd.DataFrame({"x": rows["net.income"], "truth": np.arange(40.0)})
    explainer = ap.Explainer(lambda t: 2 * t.x, background=table[["x"]], scale="loss")
    frame = in_spark(spark, table).where("truth > 37")  # which leaves a partition empty
    lines = explainer.map_partitions(frame, y="truth").toPandas()
    assert lines.row.is_unique
    np.testing.assert_allclose(
        sorted(lines.prediction), sorted((2 * table.x - table.truth)[38:] ** 2)
    )


def test_mistakes_are_raised_before_any_work(spark, rows):
    table = rows[["net.income"]]
    explainer, frame = ap.Explainer(np.square, background=table), in_spark(spark, table)
    with pytest.raises(ap.InputError, match="map_partitions"):
        explainer(frame)
    with pytest.raises(ap.InputError, match="Unknown column 'key'"):
        explainer.map_partitions(frame, index="key")
    with pytest.raises(ap.InputError, match="empty"):
        explainer.map_partitions(frame.limit(0))
