"""What the story must show on 100 cores, however Sublet was installed."""


def check_story(story):
    """Returns the workers that each tenant had once B had taken its cores back."""
    reserved, lent, *_, taken_back, lent_again = (held for _, held, _ in story.scenes)
    recorder = story.rig.recorder

    assert reserved == (50, 20, 30)
    assert lent == lent_again == (60, 0, 40)
    assert taken_back[1] == 15
    assert (len(recorder.notices("served")), len(recorder.events["eviction"])) == (15, 10)
    assert recorder.ended() == recorder.chosen()
    assert recorder.most_bound == 100
    return taken_back


def check_story_and_shares(story):
    """A and C also gave the cores back in even parts."""
    assert check_story(story) in [(53, 15, 32), (52, 15, 33)]
