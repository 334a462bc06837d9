import loans
import numpy as np
import pandas as pd
import pytest
from linear_toys import figure

import bench


@pytest.mark.parametrize(("norm", "eps"), [("l2", 0.6), ("l0", 1)])
def test_scores_on_a_table_with_relations_give_the_exact_figure(norm, eps):
    rows = loans.loans(10)

    def function(x):
        return (loans.encoded(x) if isinstance(x, pd.DataFrame) else x) @ loans.WEIGHTS + loans.BIAS

    exact = 100 * np.mean([loans.exact_distance(row, norm) > eps for _, row in rows.iterrows()])
    result = bench.evaluate(
        function, rows, features=loans.FEATURES, norm=norm, eps=eps, attack="worst-case", queries=70
    )
    assert 0 < exact < 100 and figure(result) == pytest.approx(exact)
