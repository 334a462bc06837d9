"""Refuses a file that looks its inputs up in a table of embeddings."""

import bench

from ..model_files import TEXT
from .graphs import RESHAPES, attributes_of
from .reading import ModelFile


def refuse_token_ids(file: ModelFile, setup: bench.LoaderSetup) -> None:
    """The host's rule for a torch module, which cannot see into onnxruntime."""
    domain, graph = setup.dataset.domain, file.graph
    is_8_bit = domain.bounds == ((0, 255),) and domain.levels == 256
    if isinstance(domain, bench.TableDomain) or is_8_bit or len(setup.input_shape) != 1:
        return
    for node in graph.nodes:
        if node.op_type != "Gather" or attributes_of(node).get("axis", 0) != 0:
            continue
        if graph.before(node.input[1], "Cast", "Transpose", *RESHAPES) != file.inlet.name:
            continue
        table = graph.constant(node.input[0])
        # Two rows are for flags, and one number for each value is a curve.
        if table is not None and table.ndim == 2 and len(table) > 2 and table.shape[1] > 1:
            raise bench.BenchError(
                f"{file.path} looks its inputs up in a table of embeddings, as it would token ids. "
                f"{TEXT} If they are the categories of a table, describe them in a features file."
            )
