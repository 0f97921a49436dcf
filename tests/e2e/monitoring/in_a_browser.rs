//! What only a browser can show: the script, the style sheet and the content policy at work.

use serde_json::json;
use torsion_tests::{Cluster, wait_until};

use super::{
    Web,
    browser::{Browser, ENTER, RIGHT},
};

const MARKUP: &str = "<img/src=x/onerror=window.ran=1>";

fn open(browser: &Browser, web: &Web, path: &str) {
    browser.open(&format!("http://{}{}", web.address, web.with_token(path)));
}

#[test]
fn a_page_follows_the_cluster_and_keeps_its_readers_place() {
    let Some(browser) = Browser::start() else { return };
    let cluster = Cluster::up(1, 1);
    cluster.qsub("-h -N other", "true");
    cluster.sh("for n in $(seq 40); do echo true | qsub -h -N sweep-$n; done").ok();
    let web = Web::of(&cluster, &cluster.user);
    open(&browser, &web, "/jobs");
    browser.await_text("other");

    browser.press("/swee");
    wait_until("the search", || {
        browser.value("document.body.innerText.includes('other')") == false
    });
    assert!(browser.value("location.search").as_str().unwrap().contains("q=swee"));
    browser.value("scrollTo(0, 150)");
    cluster.qsub("-h -N sweep-late", "true");
    browser.await_text("sweep-late");
    let place = browser.value("[document.activeElement.value, scrollY]");
    assert_eq!(place, json!(["swee", 150]));

    browser.value("(window.link = document.querySelector('tbody tr:last-child a')).focus()");
    cluster.sh("qalter -N gone $(qselect -N sweep-1)").ok();
    wait_until("a row to go", || {
        browser.value("document.querySelectorAll('tbody tr').length") == 40
    });
    assert_eq!(browser.value("document.activeElement === window.link"), true);

    cluster.kill("server");
    browser.await_text("The server does not answer");
    browser.await_text("sweep-late");
    cluster.restart("server");
    wait_until("the server", || browser.value("document.body.className") == "");
    assert_eq!(browser.complaints(), json!([]));

    drop(web);
    browser.await_text("torsion web has ended");
}

#[test]
fn every_page_fits_a_phone_and_shows_markup_as_text() {
    let Some(browser) = Browser::start() else { return };
    let cluster =
        Cluster::under("FSPOLICY DEDICATEDPS\nUSERCFG[DEFAULT] FSTARGET=20\n", "--nodes 2 --np 1");
    let job =
        cluster.qsub_gated(&format!("-N '{MARKUP}' -j oe -o out -l walltime=1:00:00"), "gate");
    cluster.wait_at("gate");
    cluster.admin(&format!("pbsnodes -o -N '{MARKUP}' n1 n2")).ok();
    let web = Web::of(&cluster, &cluster.admin);

    browser.resize(360, 700);
    for path in ["/timeline", "/jobs", &format!("/job?id={job}"), "/fairshare", "/"] {
        open(&browser, &web, path);
        browser.await_text(if path == "/fairshare" { &cluster.user.name } else { MARKUP });
        let state = "[document.documentElement.scrollWidth <= innerWidth, document.images.length]";
        assert_eq!(browser.value(state), json!([true, 1]), "{path}");
    }
    browser.value("document.querySelector('#map a').focus()");
    browser.press(&format!("{RIGHT}{ENTER}"));
    browser.await_text("Last report");
    assert_eq!(browser.value("document.querySelector('h1').textContent"), "n2");
    assert_eq!(browser.complaints(), json!([]));
}
