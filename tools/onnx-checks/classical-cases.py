"""Exports scikit-learn's linear models and networks, and saves onnxruntime's outputs for them.

Usage: python classical-cases.py FOLDER
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
from cases import save_values
from skl2onnx import to_onnx
from sklearn import datasets, impute, linear_model, neural_network, pipeline, preprocessing

warnings.simplefilter("ignore")
x, species = datasets.load_iris(return_X_y=True)
x = x.astype(np.float32)
classifiers = [linear_model.LogisticRegression, linear_model.RidgeClassifier, linear_model.SGDClassifier]
regressors = [linear_model.LinearRegression, linear_model.ElasticNet, neural_network.MLPRegressor]
fits = [(kind, y) for kind in [*classifiers, neural_network.MLPClassifier] for y in (species, 5 * (species > 1))]
fits += [(kind, y) for kind in regressors for y in (x[:, 0], x[:, :2])]

for number, (kind, y) in enumerate(fits):
    np.random.seed(1)
    steps = [impute.SimpleImputer(), preprocessing.StandardScaler(), preprocessing.Normalizer(), kind()]
    folder = Path(sys.argv[1]) / f"{kind.__name__}-{number}"
    folder.mkdir(parents=True)
    (folder / "model.onnx").write_bytes(to_onnx(pipeline.make_pipeline(*steps).fit(x, y), x).SerializeToString())
    inputs = {"X": np.where(x == 3, np.nan, x)}
    outputs = onnxruntime.InferenceSession(folder / "model.onnx").run(None, inputs)
    tables = [[list(row.values()) for row in each] if isinstance(each, list) else each for each in outputs]
    save_values(folder, inputs, tables, {"rtol": 1e-4, "atol": 1e-5})
