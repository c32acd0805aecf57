//! `log_report`.
