use std::os::unix::fs::PermissionsExt;

use super::*;

struct Home(tempfile::TempDir);

impl Home {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn write(&self, name: &str, text: &str, mode: u32) -> PathBuf {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
        path
    }

    fn resolve(&self, url: &str, variables: &[(&str, &str)]) -> Result<PostgresSettings> {
        let all = [variables, &[("HOME", self.0.path().to_str().unwrap())]].concat();
        let env =
            |name: &str| all.iter().find(|(known, _)| *known == name).map(|(_, value)| value.to_string());
        PostgresSettings::resolve(Url::parse(url, None)?, &env)
    }

    /// Each target as `user:password@host:port/database`.
    fn logins(&self, url: &str, variables: &[(&str, &str)]) -> Vec<String> {
        let PostgresSettings { targets, user, database, .. } = self.resolve(url, variables).unwrap();
        let login = |PostgresHost { host, port, password, .. }: PostgresHost| {
            format!("{user}:{}@{host}:{port}/{database}", password.as_ref().map_or("", Secret::expose))
        };
        targets.into_iter().map(login).collect()
    }
}

#[test]
fn options_beat_the_url_which_beats_a_service_which_beats_variables() {
    let home = Home::new();
    home.write(".pg_service.conf", "[other]\nport=7\n[s]\n# note\nhost=sh\nport=3\n[last]\nuser=no", 0o644);
    let env =
        [("PGHOST", "eh"), ("PGPORT", "1"), ("PGUSER", "eu"), ("PGDATABASE", "ed"), ("PGPASSWORD", "ep")];
    assert_eq!(home.logins("postgres://", &env), ["eu:ep@eh:1/ed"]);
    assert_eq!(home.logins("postgres://h?service=s", &env), ["eu:ep@h:3/ed"]);
    assert_eq!(home.logins("postgres://u:p@a:2,[::1]/d", &env), ["u:p@a:2/d", "u:p@::1:5432/d"]);
    assert_eq!(
        home.logins("postgres://u@h:2/d?host=a,b&port=4&user=q&dbname=r", &[]),
        ["q:@a:4/r", "q:@b:4/r"]
    );
    assert!(home.resolve("postgres://u@h", &[("PGSERVICE", "missing")]).is_err());
}

#[test]
fn the_default_is_a_socket_and_the_users_own_database() {
    let settings = Home::new().resolve("postgres://me@", &[]).unwrap();
    assert!(matches!(&settings.targets[..], [target] if target.is_socket() && target.port == 5432));
    assert_eq!(
        (&*settings.database, settings.mode, settings.files),
        ("me", SslMode::Prefer, TlsFiles::default())
    );
}

#[test]
fn a_private_password_file_gives_each_host_its_first_match() {
    let home = Home::new();
    let lines =
        "#a:*:*:*:no\na:1:*:*:no\na:*:d:u:p\\:\\\\q\r\nlocalhost:*:*:*:local\n*:*:*:u:any\nshort:line";
    home.write(".pgpass", lines, 0o600);
    assert_eq!(home.logins("postgres://u@a,b/d", &[]), ["u:p:\\q@a:5432/d", "u:any@b:5432/d"]);
    assert!(home.logins("postgres://u@", &[])[0].starts_with("u:local@/"));
    assert_eq!(home.logins("postgres://u@a/d", &[("PGPASSWORD", "ep")]), ["u:ep@a:5432/d"]);
    let open = home.write("open", lines, 0o644);
    assert_eq!(home.logins("postgres://u@a/d", &[("PGPASSFILE", open.to_str().unwrap())]), ["u:@a:5432/d"]);
}

#[test]
fn tls_has_libpqs_defaults() {
    let home = Home::new();
    let mode = |url, variables| home.resolve(url, variables).map(|settings| settings.mode).ok();
    assert_eq!(mode("postgres://u@h", &[("PGSSLMODE", "require")]), Some(SslMode::Require));
    assert_eq!(mode("postgres://u@h", &[("PGREQUIRESSL", "1")]), Some(SslMode::Require));
    assert_eq!(mode("postgres://u@h?ssl=true", &[("PGSSLMODE", "disable")]), Some(SslMode::Require));
    assert_eq!(mode("postgres://u@h?sslrootcert=system", &[]), Some(SslMode::VerifyFull));
    assert_eq!(mode("postgres://u@h?sslmode=verify-ca", &[]), None);
    assert_eq!(mode("postgres://u@h?gssencmode=require", &[]), None);
    let [roots, cert, key] = ["root.crt", "postgresql.crt", "postgresql.key"]
        .map(|name| home.write(&format!(".postgresql/{name}"), "", 0o600));
    let files = home.resolve("postgres://u@h?sslmode=verify-ca", &[]).unwrap().files;
    assert_eq!(files, TlsFiles { roots: Some(roots), identity: Some((cert, key)) });
}
