from support.tutorial import follow_tutorial


def test_the_tutorial_works_as_it_is_written(run):
    follow_tutorial(run.parent, 6)
