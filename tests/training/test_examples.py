import pytest

from examples import health_in_a_loop, own_loop


def test_the_game_in_a_users_own_loop_removes_dependence_and_keeps_accuracy():
    _, plain = own_loop.train(with_game=False)
    accuracy, played = own_loop.train(with_game=True)
    assert plain > 0.5
    assert played < 0.05
    assert accuracy > 0.95


def test_a_plain_loop_catches_a_collapse_and_lets_a_healthy_run_go_on():
    assert health_in_a_loop.train(healthy=True) is None
    assert health_in_a_loop.train(healthy=False) <= 30


@pytest.mark.slow
def test_the_lightning_callback_stops_only_the_run_that_collapses():
    from examples.health_in_lightning import train

    healthy, collapsing = train(healthy=True), train(healthy=False)
    assert collapsing.global_step < healthy.global_step == 60
    assert collapsing.callback_metrics["health/max_rank"] == 16
