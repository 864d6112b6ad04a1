//! Symbols as their programmers wrote them.

use cpp_demangle::{DemangleOptions, Symbol};

/// What a report calls a Fortran program's own body.
const MAIN_PROGRAM: &str = "the main program";

/// The name of a C++, Fortran or C function, without parameters or the marks of a compiler's copies.
pub fn demangle(symbol: &str) -> String {
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "_.$".contains(it);
    if !symbol.chars().all(is_plain) {
        return symbol.to_owned();
    }
    // A submodule's name has a dot of its own.
    let (module, name) = (symbol.strip_prefix("__").and_then(|it| it.split_once("_MOD_")))
        .map_or((None, symbol), |(module, name)| (Some(module), name));
    // As in `solve.constprop.0` and `solve._omp_fn.1`.
    let name = name.split('.').next().filter(|it| !it.is_empty()).unwrap_or(name);
    match module {
        Some(module) => format!("{}::{name}", module.replace('.', "::")),
        None => cxx(name).or_else(|| fortran(name)).unwrap_or_else(|| name.to_owned()),
    }
}

fn cxx(symbol: &str) -> Option<String> {
    let symbol = Symbol::new(symbol.starts_with("_Z").then_some(symbol)?).ok()?;
    symbol.demangle_with_options(&DemangleOptions::new().no_params().no_return_type()).ok()
}

fn fortran(symbol: &str) -> Option<String> {
    if ["MAIN__", "_QQmain"].contains(&symbol) {
        return Some(MAIN_PROGRAM.to_owned());
    }
    // Flang puts a capital before the name of each scope.
    if let Some(scopes) = symbol.strip_prefix("_Q").filter(|it| it.contains('P')) {
        let names = scopes.split(['M', 'S', 'F', 'P']).filter(|name| !name.is_empty());
        return Some(names.collect::<Vec<_>>().join("::"));
    }
    let name = symbol.strip_suffix('_')?;
    let is_fortrans = name.starts_with(|it: char| it.is_ascii_lowercase())
        && !name.ends_with('_')
        && !name.contains(|it: char| it.is_ascii_uppercase());
    is_fortrans.then(|| name.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn each_languages_names_read_as_they_were_written() {
        for (symbol, name) in [
            ("_ZN4mesh4Halo8exchangeEid", "mesh::Halo::exchange"),
            ("_ZN4mesh3sumIdEET_S1_.isra.0", "mesh::sum<double>"),
            ("__halo_MOD_swap_ends", "halo::swap_ends"),
            ("__halo.fast_MOD_swap._omp_fn.0", "halo::fast::swap"),
            ("_QMhaloPswap", "halo::swap"),
            ("pdgemm_", "pdgemm"),
            ("MAIN__", "the main program"),
            ("BI_Srecv", "BI_Srecv"),
            ("solve.constprop.0", "solve"),
            ("app::run::{{closure}}", "app::run::{{closure}}"),
            ("_Znonsense", "_Znonsense"),
        ] {
            assert_eq!(demangle(symbol), name);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(2000))]

        #[test]
        fn any_symbol_gets_a_name(symbol in "(_Z|__|_Q)?([NEIS0-9a-z_.é]|_MOD_|P){1,24}") {
            prop_assert!(demangle(&symbol).len() < 1 << 16);
        }
    }
}
