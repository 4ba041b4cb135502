//! Whatever is appended to a table can be read back, with the right statistics.

use super::appender::RowGroup;
use super::table::Table;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::file::statistics::Statistics;
use parquet::record::Field;
use proptest::prelude::*;

#[derive(Clone, Copy, Debug)]
struct Row {
    number: Option<i64>,
    code: usize,
}

fn fill(group: &mut RowGroup, rows: &[Row]) {
    let mut table = group.append(rows);
    table.integer("integer", |row| row.number);
    table.float("float", |row| row.number.map(|it| it as f64));
    table.flag("flag", |row| row.number > Some(0));
    table.text("text", |row| row.number.map(|it| it.to_string()));
    table.code("code", |row| row.code);
    table.constant_text("constant_text", "host".into());
    table.constant_integer("constant_integer", -7);
    table.constant_integer("constant_null", None::<i64>);
}

fn fields(Row { number, code }: Row) -> [Field; 8] {
    let long = |number: Option<i64>| number.map_or(Field::Null, Field::Long);
    [
        long(number),
        number.map_or(Field::Null, |it| Field::Double(it as f64)),
        Field::Bool(number > Some(0)),
        number.map_or(Field::Null, |it| Field::Str(it.to_string())),
        Field::Str(code.to_string()),
        Field::Str("host".into()),
        Field::Long(-7),
        Field::Null,
    ]
}

/// Returns the number of row groups.
fn check(rows: &[Row], batch_rows: usize) -> usize {
    let file = tempfile::tempfile().unwrap();
    let mut table =
        Table::create(file.try_clone().unwrap(), "table", |group| fill(group, &[])).unwrap();
    for rows in rows.chunks(batch_rows) {
        table.append(|group| fill(group, rows)).unwrap();
    }
    table.finish().unwrap();

    let reader = SerializedFileReader::new(file).unwrap();
    let mut read = reader.get_row_iter(None).unwrap();
    for &row in rows {
        let columns = read.next().unwrap().unwrap().into_columns();
        assert_eq!(Vec::from_iter(columns.into_iter().map(|(_, field)| field)), fields(row));
    }
    assert!(read.next().is_none());
    let mut left = rows;
    for group in reader.metadata().row_groups() {
        let rows = left.split_off(..group.num_rows() as usize).unwrap();
        let numbers = || rows.iter().filter_map(|row| row.number);
        let column = group.column(0);
        let Some(Statistics::Int64(found)) = column.statistics() else { panic!("{column:?}") };
        assert_eq!(
            [found.min_opt().copied(), found.max_opt().copied()],
            [numbers().min(), numbers().max()]
        );
        assert_eq!(found.null_count_opt(), Some((rows.len() - numbers().count()) as u64));
    }
    reader.num_row_groups()
}

proptest! {
    #[test]
    fn every_value_comes_back(
        drawn in prop::collection::vec((any::<i64>(), 0..8usize, 0..1000usize, 1..4usize), 0..500),
        (shift, nulls, codes) in (0..64, 0..=8usize, prop::sample::select(&[1, 3, 9, 1000][..])),
        batch_rows in 1..1500usize,
    ) {
        let rows = drawn.into_iter().flat_map(|(bits, luck, code, count)| {
            vec![Row { number: (luck >= nulls).then_some(bits >> shift), code: code % codes }; count]
        });
        check(&Vec::from_iter(rows), batch_rows);
    }
}

#[test]
fn a_long_table_has_several_row_groups() {
    let rows = Vec::from_iter(
        (0..510_000).map(|it| Row { number: Some(it * it), code: it as usize / 2 + 4 }),
    );
    assert_eq!(check(&rows, 30_001), 3);
}

#[test]
fn a_column_can_be_constant_in_some_row_groups_and_parts_of_others() {
    // A row group has 250,000 rows.
    let runs = [(Some(5), 500_000), (Some(6), 260_000), (None, 490_001), (Some(6), 7)];
    let rows = runs.map(|(number, count)| vec![Row { number, code: count }; count]).concat();
    assert_eq!(check(&rows, 10_000), 6);
}
