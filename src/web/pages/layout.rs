//! What is around every page.

use maud::{DOCTYPE, Markup, html};

use crate::text::printable;
use crate::web::place::Place;

const TABS: [(&str, &str); 3] = [("./", "Jobs"), ("timeline", "Timeline"), ("hosts", "Hosts")];

#[derive(Default)]
pub struct Frame<'a> {
    pub title: &'a str,
    /// The link of the tab that the page belongs to.
    pub tab: &'a str,
    /// The text in the search box, on a page that it filters.
    pub filter: Option<&'a str>,
    /// It is not refreshed.
    pub is_still: bool,
    /// How many folders deep its path is.
    pub depth: usize,
}

impl Frame<'_> {
    pub fn around(&self, place: &Place, main: Markup) -> Markup {
        let searched = if self.filter.is_some() { self.tab } else { "./" };
        html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    @if self.depth > 0 { base href=("../".repeat(self.depth)); }
                    title { (printable(self.title)) " · cronlock" }
                    link rel="icon" href="icon.svg";
                    link rel="stylesheet" href="style.css";
                    script src="live.js" {}
                }
                body {
                    header {
                        a.brand href="./" { img src="icon.svg" alt="" width="24" height="24"; "cronlock" }
                        nav aria-label="Pages" {
                            @for (link, label) in TABS {
                                a href=(link) aria-current=[(link == self.tab).then_some("page")] { (label) }
                            }
                        }
                        span.place { b { (place.namespace) } " on " (printable(&place.backend)) }
                        form action=(searched) role="search" {
                            input #filter type="search" name="q" value=[self.filter] placeholder="Filter by key or host"
                                aria-label="Filter by key or host" autocomplete="off" data-filters[self.filter.is_some()];
                        }
                        button #zone type="button" title="Show times in your zone or in UTC" { "UTC" }
                        button #theme type="button" title="Light or dark" aria-label="Light or dark" {}
                    }
                    p #stale role="alert" hidden {}
                    main data-still[self.is_still] { (main) }
                    footer {
                        span { @if place.allows_actions { "Actions are allowed." } @else { "Read-only." } }
                        a href="actions" { "Actions" }
                        a href="api/status" { "JSON" }
                        a href="metrics" { "Metrics" }
                        a href="healthz" { "Health" }
                    }
                }
            }
        }
    }
}
