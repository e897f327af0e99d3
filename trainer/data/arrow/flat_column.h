/* flat_column.h: reads a column of plain numbers or strings with Parquet's column reader. Arrow's
 * own batches cost more, since each copies its dictionaries anew. C++, and one thread at a time.
 * Damage is thrown, as Parquet's library does. */
#pragma once

#include <arrow/type_fwd.h>
#include <parquet/file_reader.h>

class FlatColumn
{
  public:
    /* `type` is the one that Arrow gives the column. */
    static bool can_read(const parquet::SchemaDescriptor &schema, int leaf,
                         const arrow::DataType &type);
    static std::unique_ptr<FlatColumn> open(parquet::RowGroupReader &group, int leaf,
                                            const std::shared_ptr<arrow::DataType> &type);
    virtual ~FlatColumn() = default;

    /* Strings may come in another layout than Arrow's, and all batches share one dictionary. */
    virtual std::shared_ptr<arrow::DataType> type() const = 0;
    virtual std::shared_ptr<arrow::ArrayData> read(int64_t rows) = 0;
};
