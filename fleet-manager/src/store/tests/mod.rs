//! The same tests on SQLite and on a real PostgreSQL.

/// Makes two tests of each function that takes an empty `Site`.
macro_rules! on_both {
    ($($test:ident),+ $(,)?) => {
        mod sqlite {$(
            #[tokio::test]
            async fn $test() {
                super::$test(super::Site::sqlite()).await;
            }
        )+}

        mod postgres {$(
            #[tokio::test]
            async fn $test() {
                if let Some(site) = super::Site::postgres().await {
                    super::$test(site).await;
                }
            }
        )+}
    };
}

mod batches;
mod formats;
mod histories;
mod lease;
mod samples;
mod site;
mod transfer;
