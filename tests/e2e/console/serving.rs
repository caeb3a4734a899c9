use reqwest::blocking::Response;

use crate::support::*;

fn header<'a>(answer: &'a Response, name: &str) -> &'a str {
    answer.headers().get(name).map_or("", |value| value.to_str().unwrap())
}

#[test]
fn the_files_need_no_token_and_another_site_can_neither_frame_the_page_nor_call_the_api() {
    let fleet = Fleet::start("--hosts 1 --host-acu 4");
    let (api, anonymous) = (&fleet.api, fleet.api.with_token(""));
    let page = anonymous.request("GET /").send().unwrap();
    for rule in ["default-src 'none'", "script-src 'self';", "frame-ancestors 'none'", "form-action 'none'"] {
        assert_mentions(header(&page, "content-security-policy"), rule);
    }
    let again = anonymous.request("GET /").header("if-none-match", header(&page, "etag")).send().unwrap();
    assert_eq!((page.status().as_u16(), again.status().as_u16()), (200, 304));
    assert_mentions(&anonymous.fetch("/console/plotly.js").text[..100], "plotly.js v");
    anonymous.fetch("/console/..%2Foperator.token").refused(404, "not_found", "no such route");

    // A browser sends the token from another site only if this is granted, and has no cookie to send in its place.
    let asking = anonymous.request("OPTIONS /v1/clusters").header("access-control-request-headers", "authorization");
    for request in [asking.header("access-control-request-method", "POST"), api.request("GET /v1/caller")] {
        let answer = request.header("origin", "https://elsewhere.example").send().unwrap();
        assert_eq!([header(&answer, "access-control-allow-origin"), header(&answer, "set-cookie")], ["", ""]);
    }
}
