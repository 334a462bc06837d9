"""A linear classifier for MLServer, which imports this in an environment of its own."""

from pathlib import Path

import numpy as np
from mlserver import MLModel
from mlserver.codecs import NumpyCodec, NumpyRequestCodec, StringCodec
from mlserver.types import InferenceResponse


class Linear(MLModel):
    """Like MLServer's own runtimes, it gives labels unless it is asked for more."""

    async def predict(self, payload):
        x = self.decode_request(payload, default_codec=NumpyRequestCodec)
        with Path(f"{self.name}.log").open("a") as log:
            print(len(x), x.dtype, file=log)
        scores = ((x.astype(float) - 0.5)[:, :, None] * np.load("weights.npy")).sum(1)
        made = {
            "predict": NumpyCodec.encode_output("predict", scores.argmax(1)),
            "scores": NumpyCodec.encode_output("scores", scores.astype(np.float32)),
            "word": StringCodec.encode_output("word", [str(one) for one in scores.argmax(1)]),
        }
        names = [output.name for output in payload.outputs or ()] or ["predict"]
        outputs = [made[name] for name in names]
        return InferenceResponse(model_name=self.name, model_version=self.version, outputs=outputs)
