/* export_format.h: the words of the text and safetensors exports, which `trainer export` writes
 * and table.init_from reads. docs/exports.md describes the formats. */
#pragma once

/* Rises only if an older reader would misread a newer export. */
#define EXPORT_FIRST_VERSION "1"
#define EXPORT_VERSION "2"

/* Keys of the metadata, in ONNX too. */
#define EXPORT_VERSION_KEY "sherd_version"
#define EXPORT_DESCRIPTION_KEY "sherd"
#define EXPORT_FIELDS_KEY "sherd_fields" /* Only in the ONNX export of a layer. */

/* A table's tensors: its name, and then one of these. */
#define EXPORT_IDS ".ids"
#define EXPORT_EMBEDDINGS ".embeddings"
#define EXPORT_LINEAR ".linear"

/* The first words of the lines that divide a text export. */
#define EXPORT_FIRST_LINE "#sherd"
#define EXPORT_TABLE_LINE "#table"
#define EXPORT_VARIABLE_LINE "#variable"
#define EXPORT_LAST_LINE "#end"
