use std::fs;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use super::*;

/// 2026-01-13T09:00:00Z.
const START: f64 = 1_768_294_800.0;
const CLEAN: &str = "time,instance,cpu_cores,memory_gib
2026-01-13T09:00:00Z,shop,0.5,3
2026-01-13T09:05:00Z,shop,1.25,1024.5
2026-01-13T09:00:00Z,blog,0.25,1
";

fn read_files(files: &[(&str, &[u8])], options: &Options) -> Result<Trace, String> {
    let dir = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        fs::create_dir_all(dir.path().join(name).parent().unwrap()).unwrap();
        fs::write(dir.path().join(name), bytes).unwrap();
    }
    let path = if let [(name, _)] = files { dir.path().join(name) } else { dir.path().to_owned() };
    read(&path, options, |_| {}).map_err(|error| error.to_string().replace(&format!("{}/", dir.path().display()), ""))
}

fn read_text(text: &str, options: &Options) -> Result<Trace, String> {
    read_files(&[("db.csv", text.as_bytes())], options)
}

fn of_size(acu: f64) -> Options {
    Options { size: Some(acu), ..Options::default() }
}

/// Each sample's seconds after `START`, and its use of one resource.
fn line(series: &Series, resource: usize) -> Vec<(f64, f32)> {
    series.samples.iter().map(|sample| (sample.at - START, sample.used[resource])).collect()
}

#[test]
fn the_plain_format_becomes_acu() {
    let Trace { series, reading } = read_text(CLEAN, &Options::default()).unwrap();
    assert_eq!([&series[0].name, &series[1].name], ["blog", "shop"]);
    assert_eq!(line(&series[1], 0), [(0.0, 2.0), (300.0, 5.0)]);
    assert_eq!(line(&series[1], 1), [(0.0, 1.5), (300.0, 512.25)]);
    assert_eq!(reading, Reading { files: 1, series: 2, samples: 3, ..Reading::default() });

    let text = "time,instance,acu,min_acu,max_acu\n0,a,2.5,1,8\n60,a,3,,16\n";
    let series = read_text(text, &Options::default()).unwrap().series.remove(0);
    assert_eq!((series.sized, series.min, series.max, series.samples[1].at), (true, Some(1.0), Some(16.0), 60.0));
}

#[test]
fn a_file_as_people_save_it_reads_as_the_clean_one() {
    let german = CLEAN.replace(',', ";").replace('.', ",");
    let lines: Vec<_> = CLEAN.lines().collect();
    let variants = [
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', "|"),
        CLEAN.replace(',', "  "),
        CLEAN.replace(',', " , "),
        CLEAN.replace(',', ",\t"),
        CLEAN.replace(',', ";"),
        german.clone(),
        german.replace("1024", "1.024"),
        german.replace("1024", "1\u{a0}024"),
        german.replace(';', "\t"),
        format!("\"{}\"", german.trim_end().replace(';', "\",\"").replace('\n', "\"\n\"")),
        CLEAN.replace("1024.5", "\"1,024.5\""),
        CLEAN.replace("1024.5", "1.0245E+03"),
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace("time,instance,cpu_cores,memory_gib", "TIME,Instance,CPU Cores,Memory (GiB)"),
        format!("Demand by time, January\n\n,,,\nsep=,\n{CLEAN}"),
        CLEAN.replace('\n', "\n\n,,,\n \n"),
        CLEAN.replace('\n', ",,\n"),
        [lines[0], lines[3], lines[2], "# a note", lines[0], lines[1]].join("\n"),
    ];
    let clean = read_text(CLEAN, &Options::default());
    for variant in variants {
        assert_eq!(read_text(&variant, &Options::default()), clean, "{variant}");
    }
    let utf16: Vec<_> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(read_files(&[("db.csv", &utf16)], &Options::default()), clean);
}

#[test]
fn every_spelling_of_a_time_is_the_same_moment() {
    let spellings = [
        "2026-01-13 09:05:00",
        "2026-01-13t09:05:00.000z",
        "2026-01-13T10:05:00+01:00",
        "2026-01-13 04:05 -0500",
        "2026-01-13 09:05:00 UTC",
        "2026/1/13 9:05",
        "13.01.2026 09:05:00",
        "13.1.26 9:05",
        "13/01/2026 09:05",
        "1/13/2026 9:05:00 AM",
        "01/13/26 09:05",
        "13-Jan-2026 09:05",
        "January 13, 2026 9:05 am",
        "Tue, 13 Jan 2026 09:05:00 GMT",
        "20260113T090500Z",
        "20260113090500",
        "202601130905",
        "1768295100",
        "1768295100000",
        "1.7682951e18",
        "46035.378472",
    ];
    for spelling in spellings {
        let trace = read_text(&format!("time,acu\n\"{spelling}\",1\n"), &Options::default()).unwrap();
        assert_eq!(line(&trace.series[0], 0), [(300.0, 1.0)], "{spelling}");
    }
}

#[test]
fn what_is_ambiguous_is_settled_by_another_row_or_by_an_option() {
    let dates = "time,acu\n01/02/2026 00:00,1\n";
    let first_day = |text: &str, dates| {
        read_text(text, &Options { dates, ..Options::default() })
            .map(|it| it.series[0].samples[0].at - START + 32_400.0)
    };
    assert!(first_day(dates, None).unwrap_err().starts_with("db.csv, line 2: in \"01/02/2026 00:00\" the day or"));
    assert_eq!(first_day(dates, Some(DateOrder::MonthFirst)), Ok(-11.0 * 86_400.0));
    assert_eq!(first_day(&format!("{dates}14/02/2026 00:00,1\n"), None), Ok(19.0 * 86_400.0));

    let numbers = "time\tacu\n0\t1,250\n";
    let first_value = |text: &str, decimal| {
        read_text(text, &Options { decimal, ..Options::default() }).map(|trace| trace.series[0].samples[0].used[0])
    };
    assert!(first_value(numbers, None).unwrap_err().starts_with("db.csv, line 2: in \"1,250\" the comma may"));
    assert_eq!(first_value(numbers, Some(Decimal::Point)), Ok(1250.0));
    assert_eq!(first_value(&format!("{numbers}60\t0,5\n"), None), Ok(1.25));
}

#[test]
fn what_is_broken_gets_its_file_its_line_and_the_cause() {
    let long_line = format!("time,acu\n0,1\n{}\n", "9".repeat(200_000));
    let cases = [
        ("", "db.csv: it is empty"),
        ("time,instance,acu\n", "db.csv: it has no samples"),
        ("when,who,how much\n0,a,1\n", "db.csv, line 1: no header was found"),
        ("Title\ntime,instance,cpu_cores\n", "db.csv, line 2: the column memory_gib is missing"),
        ("time,instnace,acu\n0,a,1\n", "db.csv, line 1: the column instance is missing"),
        ("time,acu,ACU\n", "db.csv, line 1: two columns are named \"acu\""),
        ("time,acu,cpu_cores,memory_gib\n", "db.csv, line 1: it has both acu and"),
        ("time,value\n0,1\n", "db.csv, line 1: the values have no unit"),
        ("time,acu\r\n\r\n0,1\r\n\r\n60,lots\r\n", "db.csv, line 5: \"lots\" is not a number"),
        ("time,acu\n0,-1\n", "db.csv, line 2: \"-1\" is negative"),
        ("time,acu\n0,inf\n", "db.csv, line 2: \"inf\" is not a number"),
        ("time,acu\n0,1e30\n", "db.csv, line 2: this makes 1.000e30 ACU"),
        ("time,acu\nnoon,1\n", "db.csv, line 2: \"noon\" is not a time"),
        ("time,acu\nNaN,1\n", "db.csv, line 2: NaN is not a time"),
        ("time,acu\n2026-02-30 00:00,1\n", "db.csv, line 2: \"2026-02-30 00:00\" is not a time"),
        ("time,acu\n13/01/2026,1\n01/14/2026,1\n", "db.csv, line 3: \"01/14/2026\" has its day and month in another"),
        ("time,acu\n0,1,5\n", "db.csv, line 2: the row has 3 cells, where 2 are expected"),
        ("time,instance,acu\n0,a\n", "db.csv, line 2: the row has 2 cells"),
        ("time,instance,acu\n0,,1\n", "db.csv, line 2: the instance has no name"),
        ("time;acu\n0;1,5\n60;2.5\n", "db.csv, line 3: \"2.5\" is not a number with a decimal comma"),
        ("time,acu,max_acu\n0,1,300\n", "db.csv, line 2: 300 ACU is above the largest"),
        ("time,acu\n0,1\n\0\0\0", "db.csv, line 3: this is not UTF-8 text"),
        ("time,acu\n46000,1\n46001,1\n", "db.csv: the times may be seconds or a spreadsheet's days"),
        ("12.5\n13\n", "db.csv, line 1: the values have no times"),
        (&long_line, "db.csv, line 3: the line is past the limit of 64 KiB"),
        ("{\"Datapoints\": [\n{\"Timestamp\": \"soon\"}]}", "db.csv, line 2: \"soon\" is not a time"),
        ("{\"Datapoints\": [\n\n", "db.csv, line 3: EOF while parsing"),
        ("{\"status\": \"error\", \"error\": \"timeout\"}", "db.csv: the query failed: \"timeout\""),
        ("{}", "db.csv: this JSON is neither"),
    ];
    for (text, expected) in cases {
        let error = read_text(text, &Options::default()).unwrap_err();
        assert!(error.starts_with(expected), "expected {expected:?}, and got {error:?}");
    }
    let error = read_text("time,value\n0,50\n60,6034\n", &of_size(8.0)).unwrap_err();
    assert!(error.starts_with("db.csv, line 3: 6034 is not a percentage"), "{error}");
}

#[test]
fn repeats_gaps_and_empty_cells_are_mended_by_rule_and_counted() {
    let rows = ["0,1,2", "60,1,2", "60,2,1", "120,NA,4", "180,4,", "600,1,1", "660,,"];
    let read =
        |rows: &[&str]| read_text(&format!("time,cpu_cores,memory_gib\n{}", rows.join("\n")), &Options::default());
    let trace = read(&rows).unwrap();
    let used: Vec<_> = trace.series[0].samples.iter().map(|sample| [sample.used[0], sample.used[1]]).collect();
    assert_eq!(used, [[4.0, 1.0], [8.0, 1.0], [12.0, 2.0], [16.0, 1.8125], [4.0, 0.5]]);
    assert_eq!((trace.reading.repeats, trace.reading.gaps, trace.reading.empty_values), (1, 1, 4));
    assert_eq!(read(&rows.into_iter().rev().collect::<Vec<_>>()), Ok(trace));
}

#[test]
fn bitbrains_and_materna_files_give_all_four_resources_and_the_maximum() {
    let names = "CPU cores;CPU capacity provisioned [MHZ];CPU usage [MHZ];CPU usage [%];Memory capacity provisioned [KB];\
                 Memory usage [KB];Disk read throughput [KB/s];Disk write throughput [KB/s];\
                 Network received throughput [KB/s];Network transmitted throughput [KB/s]";
    let values = "2;0;0;37.5;2.097152E7;3145728.0;16384;16384;4096;4096";
    let bitbrains = format!("Timestamp [ms];{names}\n1768295100;{values}\n").replace(';', ";\t");
    let materna =
        format!("\"Timestamp;{names}\"\n\"13.01.2026 09:05:00;{}\"\n", values.replace('.', ",")).replace(';', "\";\"");
    for text in [bitbrains, materna] {
        let series = read_files(&[("17.csv", text.as_bytes())], &Options::default()).unwrap().series.remove(0);
        assert_eq!((series.name.as_str(), series.max), ("17", Some(10.0)));
        assert_eq!(series.samples, [Sample { at: START + 300.0, used: [3.0, 1.5, 0.25, 0.5] }]);
    }
}

#[test]
fn bare_values_take_their_size_and_step_from_options() {
    let stepped = Options { step: Some(Duration::from_secs(300)), ..of_size(8.0) };
    let peak = Options { unit: Some(Unit::Peak), ..of_size(4.0) };
    let cases = [
        ("12.5\n50\n", stepped),
        ("CPU\r\n12,5 %\r\n\r\n50%\r\n", stepped),
        ("0,12.5\n300,50\n", of_size(8.0)),
        ("timestamp,value\n0,12.5\n300,50\n", of_size(8.0)),
        ("\"TimeStamp\",\"Value\",\"Label\"\n0,1500,0\n300,6000,1\n", peak),
    ];
    for (text, options) in cases {
        let series = read_text(text, &options).unwrap().series.remove(0);
        assert_eq!(line(&series, 0), [(-START, 1.0), (300.0 - START, 4.0)], "{text}");
        assert_eq!((series.name.as_str(), series.max.map(f64::from)), ("db", options.size));
    }
}

#[test]
fn nothing_beside_or_before_bare_values_is_lost_in_silence() {
    let stepped = Options { step: Some(Duration::from_secs(300)), ..of_size(8.0) };
    let late = read_text("NA\nNA\n50\n", &stepped).unwrap();
    assert_eq!((late.series[0].samples[0].at, late.reading.empty_values), (600.0, 2));
    assert_eq!(read_text("1O\n50\n", &stepped).unwrap_err(), "db.csv, line 1: \"1O\" is not a number");
    for options in [stepped, of_size(8.0)] {
        assert_eq!(line(&read_text("1768294800,50\n", &options).unwrap().series[0], 0), [(0.0, 4.0)]);
    }
    let days = read_text("time,value\n20260113,50\n20260201,50\n", &of_size(8.0)).unwrap();
    assert_eq!(line(&days.series[0], 0), [(-32_400.0, 4.0), (19.0 * 86_400.0 - 32_400.0, 4.0)]);

    let error = read_text("time,host,cpu\n0,a,1\n0,b,1\n", &of_size(8.0)).unwrap_err();
    assert_eq!(error, "db.csv: many rows share a time; if \"host\" tells instances apart, name it instance");
    let beside = read_text("time,instance,cpu,memory\n0,a,1,9\n", &of_size(8.0)).unwrap();
    assert_eq!(beside.reading.skipped, ["the column \"memory\""]);
    let traffic = read_text("time,acu,network_mib_s\n0,1,64\n", &Options::default()).unwrap();
    assert_eq!(traffic.series[0].samples[0].used, [1.0, 0.0, 2.0, 0.0]);
}

#[test]
fn cloudwatch_answers_are_read_in_any_order() {
    let statistics = r#"{"Label": "CPUUtilization", "Datapoints": [
        {"Timestamp": "2026-01-13T09:05:00+00:00", "Maximum": 90, "Average": 50, "Unit": "Percent"},
        {"Timestamp": "2026-01-13T09:00:00+00:00", "Maximum": 90, "Average": 25, "Unit": "Percent"}]}"#;
    assert!(read_text(statistics, &Options::default()).unwrap_err().contains("--size"));
    assert_eq!(line(&read_text(statistics, &of_size(8.0)).unwrap().series[0], 0), [(0.0, 2.0), (300.0, 4.0)]);

    let result = |id: &str, label: &str, values: &str| {
        format!(r#"{{"Id": "{id}", "Label": "{label}", "Timestamps": [1768295100, 1768294800], "Values": [{values}]}}"#)
    };
    let results = [
        result("a", "shop ServerlessDatabaseCapacity", "4, 2"),
        result("b", "shop ReadThroughput", "67108864, 0"),
        result("c", "shop WriteThroughput", "33554432, 0"),
        result("d", "shop DatabaseConnections", "900, 900"),
        result("e", "blog ServerlessDatabaseCapacity", "1, null"),
    ];
    let answer = |results: &[String]| format!(r#"{{"MetricDataResults": [{}]}}"#, results.join(","));
    let Trace { series, reading } = read_text(&answer(&results), &Options::default()).unwrap();
    assert_eq!((series[1].name.as_str(), series[1].sized), ("shop", true));
    assert_eq!(
        (line(&series[1], 0), line(&series[1], 3)),
        (vec![(0.0, 2.0), (300.0, 4.0)], vec![(0.0, 0.0), (300.0, 1.5)])
    );
    assert_eq!((reading.repeats, reading.empty_values), (0, 1));
    assert_eq!(reading.skipped, ["the metric \"shop DatabaseConnections\""]);

    let same_label = ["one", "two"].map(|id| result(id, "CPUUtilization", "1, 2"));
    let names: Vec<_> =
        read_text(&answer(&same_label), &of_size(8.0)).unwrap().series.into_iter().map(|it| it.name).collect();
    assert_eq!(names, ["one", "two"]);
    assert!(
        read_text(&answer(&[result("a", "", "1")]), &of_size(8.0)).unwrap_err().contains("2 timestamps and 1 values")
    );
}

#[test]
fn a_prometheus_counter_becomes_a_rate_across_its_reset() {
    let range = |labels: &str, values: [&str; 3]| {
        let [a, b, c] = values;
        format!(
            r#"{{"metric": {{{labels}}}, "values": [[1768294800.5, "{a}"], [1768294860.5, "{b}"], [1768294920.5, "{c}"]]}}"#
        )
    };
    let answer =
        |ranges: &[String]| format!(r#"{{"status": "success", "data": {{"result": [{}]}}}}"#, ranges.join(","));
    let ranges = [
        range(
            r#""__name__": "container_cpu_usage_seconds_total", "pod": "shop", "instance": "node""#,
            ["900", "930", "15"],
        ),
        range(
            r#""__name__": "container_memory_working_set_bytes", "pod": "shop""#,
            ["2147483648", "NaN", "6442450944"],
        ),
        range(r#""__name__": "container_cpu_usage_seconds_total", "pod": "blog", "instance": "node""#, ["0", "0", "0"]),
    ];
    let Trace { series, reading } = read_text(&answer(&ranges), &Options::default()).unwrap();
    assert_eq!((series.len(), series[1].name.as_str(), reading.repeats), (2, "shop", 0));
    assert_eq!(line(&series[1], 0), [(0.5, 2.0), (60.5, 2.0), (120.5, 1.0)]);
    assert_eq!(line(&series[1], 1), [(0.5, 1.0), (60.5, 2.0), (120.5, 3.0)]);

    let nameless = answer(&[range("", ["0.5", "1", "1"])]);
    assert!(read_text(&nameless, &Options::default()).unwrap_err().contains("--unit"));
    let in_cores = read_text(&nameless, &Options { unit: Some(Unit::Cores), ..Options::default() }).unwrap();
    assert_eq!((in_cores.series[0].name.as_str(), in_cores.series[0].samples[0].used[0]), ("db", 2.0));
    let unknown = answer(&[range(r#""__name__": "queries_total""#, ["0", "1", "2"])]);
    assert!(read_text(&unknown, &of_size(8.0)).unwrap_err().contains("the unit of \"queries_total\" is not known"));
    let by_mode = answer(&[range(r#""__name__": "node_cpu_seconds_total", "mode": "idle""#, ["0", "1", "2"])]);
    assert!(read_text(&by_mode, &Options::default()).unwrap_err().contains("split by CPU mode"));
}

const MEMBERS: [(&str, &[u8]); 5] = [
    ("july/shop.csv", b"time,acu\n0,1\n60,2\n"),
    ("august/shop.csv", b"time,acu\n120,3\n180,4\n"),
    ("july/v1.2.CSV", b"time,acu\n0,5\n"),
    ("README.md", b"About these."),
    ("__MACOSX/._shop.csv", b"\0\x05"),
];

fn tar() -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, bytes) in MEMBERS {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        archive.append_data(&mut header, name, bytes).unwrap();
    }
    archive.into_inner().unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_folder_and_every_kind_of_archive_of_it_read_alike() {
    let folder = read_files(&MEMBERS, &Options::default()).unwrap();
    let shapes: Vec<_> = folder.series.iter().map(|series| (series.name.as_str(), series.samples.len())).collect();
    assert_eq!((shapes, &folder.reading.skipped[..]), (vec![("shop", 4), ("v1.2", 1)], &["README.md".to_owned()][..]));

    let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, bytes) in MEMBERS {
        zip.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(bytes).unwrap();
    }
    let mut bzip2 = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
    bzip2.write_all(&tar()).unwrap();
    let archives = [
        tar(),
        gzip(&tar()),
        liblzma::encode_all(&*tar(), 0).unwrap(),
        zstd::encode_all(&*tar(), 0).unwrap(),
        bzip2.finish().unwrap(),
        zip.finish().unwrap().into_inner(),
    ];
    for (number, archive) in archives.iter().enumerate() {
        assert_eq!(read_files(&[("trace", archive)], &Options::default()).as_ref(), Ok(&folder), "{number}");
        let cut = read_files(&[("trace", &archive[..archive.len().min(1040) - 9])], &Options::default());
        assert!(cut.is_err(), "{number} was read although it is cut short");
    }
    let single = read_files(&[("shop.csv.gz", &gzip(MEMBERS[0].1))], &Options::default()).unwrap();
    assert_eq!(single.series[0].name, "shop");
}

#[test]
fn two_instances_with_one_file_name_are_not_mistaken_for_one() {
    let error =
        read_files(&[("fast/1.csv", MEMBERS[0].1), ("slow/1.csv", MEMBERS[0].1)], &Options::default()).unwrap_err();
    assert_eq!(error, "slow/1.csv: \"fast/1.csv\" has the same name and covers the same time; rename one");
}

#[test]
fn a_size_past_a_limit_is_refused_unread() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(sources::LARGEST_FILE.0 + 1).unwrap();
    let error = read(file.path(), &Options::default(), |_| {}).unwrap_err().to_string();
    assert!(error.ends_with("it is past the limit of 1.0 GiB for one file, unpacked"), "{error}");

    let mut header = tar::Header::new_gnu();
    header.set_path("huge.csv").unwrap();
    header.set_size(1 << 40);
    header.set_cksum();
    let error = read_files(&[("trace.tgz", &gzip(header.as_bytes()))], &Options::default()).unwrap_err();
    assert!(error.starts_with("trace.tgz/huge.csv: it is past the limit"), "{error}");

    let nested = (0..6).fold(CLEAN.as_bytes().to_vec(), |inner, _| gzip(&inner));
    assert!(read_files(&[("trace.gz", &nested)], &Options::default()).unwrap_err().contains("nested"));
    assert!(
        read(Path::new("no such trace"), &Options::default(), |_| {})
            .unwrap_err()
            .to_string()
            .contains("cannot be read")
    );
}
