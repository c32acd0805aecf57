//! Prints a digest of simulated histories, which must be the same in every build.

fn main() {
    println!("{:x}", concrt_testing::histories::digest());
}
