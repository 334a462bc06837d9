"""What a defence that smooths the classifier with Gaussian noise is made of."""

from torch import nn


class Vote(nn.Module):
    """Answers with the class that `classifier` gives most often under noise of deviation `sigma`.

    A subclass's `forward` holds the vote, on fresh noise, and returns an `Output` that rejects
    where it abstains. The judge runs that. Attacks follow a soft vote, which the host makes.
    """

    def __init__(self, classifier: nn.Module, sigma: float) -> None:
        super().__init__()
        self.classifier, self.sigma = classifier, sigma
