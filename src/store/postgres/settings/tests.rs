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
        let settings = self.resolve(url, variables).unwrap();
        let PostgresSettings { targets, user, database, .. } = &settings;
        let login = |target: &PostgresHost| {
            let password = settings.password(target).unwrap_or_default();
            format!("{user}:{password}@{}:{}/{database}", target.host, target.port)
        };
        targets.iter().map(login).collect()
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

#[test]
fn the_urls_of_consoles_work_as_pasted() {
    for (options, mode, schema) in [
        ("sslmode=require&channel_binding=require&options=endpoint%3Dep-a-1", SslMode::Require, None),
        ("pgbouncer=true&connection_limit=1&pool_timeout=9&schema=public", SslMode::Prefer, Some("public")),
        ("sslmode=require&supa=base-pooler.x&workaround=supabase-pooler.vercel", SslMode::Require, None),
        ("sslmode=verify-full&sslrootcert=system&sslnegotiation=direct", SslMode::VerifyFull, None),
        ("user=me&password=p&ssl=true&currentSchema=Jobs&prepareThreshold=0", SslMode::Require, Some("jobs")),
        ("sslmode=require&sslaccept=strict&sslcert=/ca.pem", SslMode::VerifyFull, None),
        ("sslmode=no-verify", SslMode::Require, None),
        ("ssl=false", SslMode::Disable, None),
        ("host=/cloudsql/project:region:instance", SslMode::Prefer, None),
    ] {
        let settings = Home::new().resolve(&format!("postgresql://u@h/d?{options}"), &[]).expect(options);
        assert_eq!((settings.mode, settings.schema.as_deref()), (mode, schema), "{options}");
    }
}

#[test]
fn a_required_login_method_is_met_or_refused() {
    let binding = |methods| {
        let settings = Home::new().resolve("postgres://u@h", &[("PGREQUIREAUTH", methods)]);
        settings.map(|settings| settings.channel_binding).ok()
    };
    for methods in ["scram-sha-256", "md5,scram-sha-256", "!password,!md5", "!none"] {
        assert_eq!(binding(methods), Some(ChannelBinding::Require), "{methods}");
    }
    assert_eq!(binding("!gss"), Some(ChannelBinding::Prefer));
    for methods in ["md5", "!scram-sha-256", "scram", "!md5,scram-sha-256", "scram-sha-256,!md5"] {
        assert_eq!(binding(methods), None, "{methods}");
    }
}

#[test]
fn a_password_in_a_service_file_is_read_at_each_login() {
    let home = Home::new();
    home.write(".pg_service.conf", "[s]\npassword=old", 0o600);
    let settings = home.resolve("postgres://u@h?service=s", &[]).unwrap();
    home.write(".pg_service.conf", "[s]\npassword=new", 0o600);
    assert_eq!(settings.password(&settings.targets[0]).as_deref(), Some("new"));
}
