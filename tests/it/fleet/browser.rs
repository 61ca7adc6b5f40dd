//! The dashboard in a real browser.

use serde_json::json;

use super::{Server, objects, status};
use crate::support::browser::{Browser, ENTER};
use crate::support::cli::Site;

/// Whatever sticks out of the window, apart from text that is cut short on purpose.
const OUT_OF_SIGHT: &str = "[...document.querySelectorAll('body *:not(svg *, .lane > span *, .timeline > span *, .place *)')]\
    .filter((part) => part.getBoundingClientRect().right > innerWidth).map((part) => part.outerHTML.slice(0, 80))";

#[test]
#[ignore = "needs chromium-driver"]
fn every_page_fits_a_phone_and_a_desktop_with_long_names() {
    let site = Site::local();
    let (key, node) = ("k".repeat(150), "n".repeat(120));
    let job = "-c 'echo \"<script>document.title = 1</script>\"; exit 3'";
    site.call(&format!("run --key {key} --node {node} --schedule @yearly --max-late 400d --capture {job}"))
        .exits(3);
    let (server, browser) = (Server::start(&site, "--timeout 10s"), Browser::start(&site));
    let pages = [
        ("/".to_string(), "exit 3"),
        (format!("/job?key={key}"), "<script>document.title"),
        ("/timeline?by=host".into(), "nnn"),
        ("/hosts".into(), "nnn"),
        (format!("/host?node={node}"), "exit 3"),
    ];
    for (path, text) in pages {
        browser.open(&format!("http://{}{path}", server.address));
        for width in [390, 1280] {
            browser.set_width(width);
            browser.wait_for_text("main", text);
            assert_eq!(browser.value(OUT_OF_SIGHT), json!([]), "{path} at {width}");
        }
    }
    browser.assert_quiet();

    browser.open(&format!("http://{}/job/", server.address));
    let home = format!("http://{}/", server.address);
    assert_eq!(
        browser.value("[$('main a').href, getComputedStyle($('header')).display]"),
        json!([home, "flex"])
    );
}

#[test]
#[ignore = "needs chromium-driver"]
fn a_reader_keeps_their_place_while_the_page_changes() {
    let site = Site::local();
    let job = "echo first; until [ -e more ]; do sleep 0.1; done; echo second; until [ -e end ]; do sleep 0.1; done";
    let (server, browser) = (Server::start(&site, "--timeout 10s"), Browser::start(&site));
    browser.set_zone("Asia/Tokyo");
    browser.open(&format!("http://{}/", server.address));
    browser.wait_for_text("main", "No jobs yet");
    let running = site.spawn(&mut site.command(&format!("run --key k --capture -c '{job}'")));
    browser.wait_for_text("#jobs", "running");
    browser.tab_to("td.key a");
    browser.press(ENTER);
    browser.wait_for_text("#text", "first");

    browser.tab_to("#text");
    browser.value("getSelection().selectAllChildren($('.line'))");
    site.write("more", "");
    browser.wait_for_text("#text", "second");
    site.write("end", "");
    running.wait().ok();
    browser.wait_for_text("#output h2", "succeeded");
    site.call("run --key k --capture -c 'echo later; exit 1'").exits(1);
    browser.wait_for_text("#output", "Open the latest result");
    let place = "[document.activeElement.id, String(getSelection()).trim(), $('#text').textContent, \
        $('#runs tr[aria-current] .outcome').innerText]";
    assert_eq!(browser.value(place), json!(["text", "first", "first\nsecond\n", "succeeded"]));

    let started: jiff::Timestamp = status(&site)["last"]["started"].as_str().unwrap().parse().unwrap();
    let shown = |hours, zone| {
        format!("{} {zone}", (started + jiff::SignedDuration::from_hours(hours)).strftime("%F %T"))
    };
    assert_eq!(browser.value("$('#runs time').innerText"), shown(9, "GMT+9"));
    browser.value("$('#zone').focus()");
    browser.press(ENTER);
    assert_eq!(browser.value("$('#runs time').innerText"), shown(0, "UTC"));

    // A job that starts to fail does not push away the row that has the focus.
    browser.open(&format!("http://{}/", server.address));
    browser.tab_to("td.key a");
    site.call("run --key a -- false").exits(1);
    let order =
        "refresh(false).then(() => [...document.querySelectorAll('td.key a')].map((link) => link.innerText))";
    assert_eq!(browser.value(order), json!(["k", "a"]));
    browser.value("document.activeElement.blur()");
    assert_eq!(browser.value(order), json!(["a", "k"]));
    browser.assert_quiet();

    drop(server);
    browser.wait_for_text("#stale", "does not answer");
    assert_eq!(browser.value("getComputedStyle($('#stale')).position"), "fixed");
}

#[test]
#[ignore = "needs chromium-driver"]
fn a_job_is_paused_by_keyboard_and_a_new_password_is_named_as_the_cause() {
    let site = Site::local();
    site.call("run --key k -- true").ok();
    site.write("password", "secret\n");
    let flags = "--timeout 10s --auth-file password --allow-actions";
    let (server, browser) = (Server::start(&site, flags), Browser::start(&site));
    browser.set_width(390);
    browser.open(&format!("http://ann:secret@{}/", server.address));
    browser.tab_to("[popovertarget]");
    browser.press(ENTER);
    browser.tab_to("a[href^='confirm?do=pause']");
    browser.press(ENTER);
    browser.wait_for_text("h1", "Pause k?");
    assert_eq!(status(&site)["state"], "idle");
    browser.tab_to("[name=reason]");
    browser.press(&format!("moving{ENTER}"));
    browser.wait_for_text("#explanation", "paused by ann (dashboard): moving");
    browser.wait_for_text("#actions", "ann");
    assert_eq!(objects(&site, "status")[0]["state"], "paused");
    browser.assert_quiet();

    // A real 401 would leave the browser at its own prompt, which WebDriver cannot answer.
    browser.value("void (window.fetch = async () => new Response('', { status: 401 }))");
    browser.wait_for_text("#stale", "password is no longer accepted");
}
