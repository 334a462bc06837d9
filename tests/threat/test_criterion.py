import torch

from bench import Criterion, Output

ANY = Criterion(tuple("abc"), (0, 1, 2), exclusive=True)
SCORES = torch.tensor([[2.0, 1, 0], [1, 1, 0], [0, 1, 3], [0, 2, 1], [0, 2, 1], [torch.nan, 0, 0]])
OUTPUT = Output(SCORES, torch.tensor([-1, -1, 0, 0.5, -0.25, -1]))
Y = torch.tensor([[1, 0, 0]] * len(SCORES))


def where(mask):
    return mask.nonzero().flatten().tolist()


def test_an_output_evades_if_wrong_and_accepted_and_nan_neither_evades_nor_holds():
    assert where(ANY.evades(OUTPUT, Y)) == [1, 2, 4]
    assert where(ANY.holds(OUTPUT, Y)) == [0, 3]


def test_the_loss_is_capped_by_the_margin_unless_that_is_a_yes_or_no():
    assert ANY.loss(OUTPUT, Y)[:5].tolist() == [-1, 0, 3, -0.5, 0.25]


def test_a_target_narrows_what_evades_but_not_what_is_correct():
    targeted = Criterion.of(ANY, target=2)
    assert where(targeted.evades(OUTPUT, Y)) == [2]
    assert where(targeted.correct(OUTPUT, Y)) == where(ANY.correct(OUTPUT, Y)) == [0]
    assert Criterion.of(targeted) == ANY


def test_one_wrong_label_of_several_evades():
    several = Criterion(tuple("abc"), (0, 1), exclusive=False)
    scores = torch.tensor([[1.0, -1, 9], [1, 1, 0], [-1, -1, 0]])
    assert where(several.evades(Output(scores), Y[:3])) == [1, 2]
    assert where(Criterion.of(several, target=1).evades(Output(scores), Y[:3])) == [1]
