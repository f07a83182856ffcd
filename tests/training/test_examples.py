from examples import own_loop


def test_the_game_in_a_users_own_loop_removes_dependence_and_keeps_accuracy():
    _, plain = own_loop.train(with_game=False)
    accuracy, played = own_loop.train(with_game=True)
    assert plain > 0.5
    assert played < 0.05
    assert accuracy > 0.95
