fn main() {
    // `sqlx::migrate!` embeds these files, and cannot itself notice a new one.
    println!("cargo:rerun-if-changed=../migrations");
}
