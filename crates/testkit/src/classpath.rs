//! Finding ZooKeeper's jars.

use std::env;
use std::io;
use std::path::Path;

/// The server's manifest lists the other jars, but omits the codec that TLS needs.
const DEBIAN_JARS: [&str; 3] = [
    "/usr/share/java/zookeeper.jar",
    "/usr/share/java/slf4j-simple.jar",
    "/usr/share/java/netty-codec.jar",
];
const HOMEBREW_PREFIXES: [&str; 3] = ["/opt/homebrew", "/usr/local", "/home/linuxbrew/.linuxbrew"];

/// The Java class path of the server that tests run. It is the first of:
///
/// 1. `ZOOKEEPER_CLASSPATH`, as it is;
/// 2. the jars in `ZOOKEEPER_HOME`, an unpacked release;
/// 3. Debian's or Homebrew's `zookeeper` package.
///
/// # Errors
/// [`NotFound`](io::ErrorKind::NotFound), with installation instructions.
pub fn find_classpath() -> io::Result<String> {
    let read_variable = |name: &str| env::var(name).ok().filter(|value| !value.is_empty());
    let not_found_error = |cause: &str| {
        let advice = "Install the `zookeeper` package with apt-get or brew, or set ZOOKEEPER_HOME \
                      to an unpacked release, or ZOOKEEPER_CLASSPATH to its jars.";
        io::Error::new(io::ErrorKind::NotFound, format!("{cause}. {advice}"))
    };
    if let Some(classpath) = read_variable("ZOOKEEPER_CLASSPATH") {
        Ok(classpath)
    } else if let Some(home) = read_variable("ZOOKEEPER_HOME") {
        find_jars(&home)
            .ok_or_else(|| not_found_error(&format!("ZOOKEEPER_HOME ({home}) holds no ZooKeeper")))
    } else if Path::new(DEBIAN_JARS[0]).exists() {
        Ok(DEBIAN_JARS.join(":"))
    } else {
        let mut homes =
            HOMEBREW_PREFIXES.iter().map(|prefix| format!("{prefix}/opt/zookeeper/libexec"));
        homes
            .find_map(|home| find_jars(&home))
            .ok_or_else(|| not_found_error("No ZooKeeper server was found"))
    }
}

fn find_jars(home: &str) -> Option<String> {
    let directories = [home.to_owned(), format!("{home}/lib")];
    let mut files = directories.iter().flat_map(std::fs::read_dir).flatten().flatten();
    let is_server = |name: &str| name.starts_with("zookeeper") && name.ends_with(".jar");
    files
        .any(|file| is_server(&file.file_name().to_string_lossy()))
        .then(|| format!("{home}/*:{home}/lib/*"))
}
