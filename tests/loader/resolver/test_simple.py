import pytest

from opfactory.ds_prebuilt_ops.resolver.simple import Client


@pytest.mark.parametrize(
    "noise",
    [
        "<a href=/login/sso?next=simple title=Don't>" + "sign in " * 50,
        '<!-- <a href="hidden.whl"> -->',
    ],
)
def test_links_are_found_among_a_pages_other_markup(tmp_path, noise):
    page = f"{noise}<A HREF='a%2Bb.whl#sha256=0' data-yanked>a</A>"
    (tmp_path / "index.html").write_text(page)
    links = [link for link in Client().links(str(tmp_path)) if link.filename.endswith(".whl")]
    assert [(link.filename, link.yanked) for link in links] == [("a+b.whl", "")]
