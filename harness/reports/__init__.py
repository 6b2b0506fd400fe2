"""A report as data, and its renderings. A format is a file here, and a row of `FORMATS`."""

# For each option of a command that writes a report: the function that makes the text, and its help.
FORMATS = {
    "json": ("json_file:report_json", "Write the result as JSON."),
    "junit": ("junit:report_junit", "Write the report as JUnit XML."),
    "html": ("html:report_page", "Write the report as a web page."),
}
