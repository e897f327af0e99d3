#include "trainer/data/arrow/flat_column.h"

#include <arrow/array/data.h>
#include <arrow/buffer_builder.h>
#include <arrow/type_traits.h>
#include <parquet/column_reader.h>
#include <parquet/level_conversion.h>

using arrow::ArrayData;
using arrow::DataType;
using parquet::ByteArray;
using std::shared_ptr;

namespace
{

const DataType &type_of_values(const DataType &type)
{
    return type.id() == arrow::Type::DICTIONARY
               ? *static_cast<const arrow::DictionaryType &>(type).value_type()
               : type;
}

template <typename T> shared_ptr<arrow::Buffer> allocate(int64_t count)
{
    PARQUET_ASSIGN_OR_THROW(auto buffer, arrow::AllocateBuffer(count * int64_t(sizeof(T))));
    return buffer;
}

/* Copies strings into Arrow's layout. `offsets[0]` is set already. */
void append_strings(const ByteArray *strings, int64_t count, int32_t *offsets,
                    arrow::BufferBuilder &bytes)
{
    int64_t end = offsets[0];
    for (int64_t i = 0; i < count; i++) {
        __builtin_prefetch(strings[i].ptr);
        end += strings[i].len;
        offsets[i + 1] = int32_t(end);
    }
    if (end > INT32_MAX) {
        throw parquet::ParquetException("a few rows hold over 2 GiB of text");
    }
    PARQUET_THROW_NOT_OK(bytes.Reserve(end - offsets[0] + 1));
    uint8_t *out = bytes.mutable_data();
    for (int64_t i = 0; i < count; i++) {
        auto [size, text] = strings[i];
        if (size >= 8 && size <= 16) { /* Most ids, without a call. */
            memcpy(out + offsets[i], text, 8);
            memcpy(out + offsets[i] + size - 8, text + size - 8, 8);
        } else {
            std::copy_n(text, size, out + offsets[i]);
        }
    }
    bytes.UnsafeAdvance(end - offsets[0]);
}

shared_ptr<arrow::Buffer> finish(arrow::BufferBuilder &bytes)
{
    PARQUET_ASSIGN_OR_THROW(auto buffer, bytes.Finish(false));
    return buffer;
}

/* Parquet gives only the values that are not null, and a level for each row: 0 for a null. */
template <typename Physical> class Column : public FlatColumn
{
  public:
    Column(shared_ptr<parquet::ColumnReader> reader, shared_ptr<DataType> type)
        : reader_(std::static_pointer_cast<parquet::TypedColumnReader<Physical>>(reader)),
          type_(std::move(type))
    {
    }

    shared_ptr<DataType> type() const override
    {
        return type_;
    }

  protected:
    /* Calls `read_page(rows, levels, values_before, &values)` until it has `rows`, and returns the
     * count of values. */
    template <typename Read> int64_t read_pages(int64_t rows, Read read_page)
    {
        levels_.resize(size_t(rows));
        int64_t values = 0;
        for (int64_t done = 0, got; done < rows; done += got) {
            int64_t more = 0;
            got = read_page(rows - done, levels_.data() + done, values, &more);
            if (got <= 0) {
                throw parquet::ParquetException("a column has fewer rows than the footer says");
            }
            values += more;
        }
        return values;
    }

    /* Moves the `count` items at the front to their rows. A null gets the item before it, so
     * `items[-1]` must be readable. Returns the bits that say which rows have a value. */
    template <typename T> shared_ptr<arrow::Buffer> spread(T *items, int64_t count, int64_t rows)
    {
        if (count == rows) {
            return nullptr;
        }
        auto bits = allocate<uint8_t>(rows / 8 + 8);
        parquet::internal::ValidityBitmapInputOutput validity;
        validity.values_read_upper_bound = rows;
        validity.valid_bits = bits->mutable_data();
        parquet::internal::LevelInfo flat;
        flat.def_level = 1;
        parquet::internal::DefLevelsToBitmap(levels_.data(), rows, flat, &validity);
        if (validity.null_count != rows - count) {
            throw parquet::ParquetException("a page has another count of values than of levels");
        }
        const int16_t *levels = levels_.data();
        for (int64_t row = rows; row-- > 0;) {
            items[row] = items[count - 1];
            count -= levels[row] > 0;
        }
        return bits;
    }

    /* For values of one size. */
    template <typename T, typename Read> shared_ptr<ArrayData> read_fixed(int64_t rows, Read read)
    {
        auto room = allocate<T>(rows + 1);
        T *items = room->template mutable_data_as<T>();
        *items++ = 0;
        int64_t count = read_pages(rows, [&](int64_t most, int16_t *levels, int64_t at, auto got) {
            return read(most, levels, items + at, got);
        });
        return ArrayData::Make(type_, rows,
                               {spread(items, count, rows), arrow::SliceBuffer(room, sizeof(T))},
                               rows - count);
    }

    shared_ptr<parquet::TypedColumnReader<Physical>> reader_;
    shared_ptr<DataType> type_;

  private:
    std::vector<int16_t> levels_;
};

template <typename Physical> struct Numbers final : Column<Physical> {
    using Column<Physical>::Column;

    shared_ptr<ArrayData> read(int64_t rows) override
    {
        return this->template read_fixed<typename Physical::c_type>(
            rows, [&](int64_t most, int16_t *levels, auto *values, int64_t *got) {
                return this->reader_->ReadBatch(most, levels, nullptr, values, got);
            });
    }
};

struct Strings final : Column<parquet::ByteArrayType> {
    using Column::Column;
    std::vector<ByteArray> strings; /* They point into the page. */
    int64_t last_bytes = 0;

    shared_ptr<ArrayData> read(int64_t rows) override
    {
        auto room = allocate<int32_t>(rows + 1);
        int32_t *offsets = room->mutable_data_as<int32_t>();
        offsets[0] = 0;
        strings.resize(size_t(rows));
        arrow::BufferBuilder bytes;
        PARQUET_THROW_NOT_OK(bytes.Reserve(last_bytes + last_bytes / 8));
        int64_t count = read_pages(rows, [&](int64_t most, int16_t *levels, int64_t at, auto got) {
            int64_t done = reader_->ReadBatch(most, levels, nullptr, strings.data(), got);
            append_strings(strings.data(), *got, offsets + at, bytes);
            return done;
        });
        last_bytes = bytes.length();
        return ArrayData::Make(type_, rows, {spread(offsets + 1, count, rows), room, finish(bytes)},
                               rows - count);
    }
};

struct Indexes final : Column<parquet::ByteArrayType> {
    using Column::Column;
    shared_ptr<ArrayData> dictionary;

    shared_ptr<ArrayData> read(int64_t rows) override
    {
        const ByteArray *entries = nullptr;
        int32_t entry_count = 0;
        auto array = read_fixed<int32_t>(
            rows, [&](int64_t most, int16_t *levels, int32_t *indexes, int64_t *got) {
                return reader_->ReadBatchWithDictionary(most, levels, nullptr, indexes, got,
                                                        &entries, &entry_count);
            });
        if (!dictionary) {
            auto offsets = allocate<int32_t>(int64_t(entry_count) + 1);
            *offsets->mutable_data_as<int32_t>() = 0;
            arrow::BufferBuilder bytes;
            append_strings(entries, entry_count, offsets->mutable_data_as<int32_t>(), bytes);
            auto values = static_cast<const arrow::DictionaryType &>(*type_).value_type();
            dictionary = ArrayData::Make(values, entry_count, {nullptr, offsets, finish(bytes)}, 0);
        }
        array->dictionary = dictionary;
        return array;
    }
};

} // namespace

bool FlatColumn::can_read(const parquet::SchemaDescriptor &schema, int leaf, const DataType &type)
{
    if (!schema.GetColumnRoot(leaf)->is_primitive() ||
        schema.Column(leaf)->max_repetition_level() > 0) {
        return false;
    }
    arrow::Type::type id = type_of_values(type).id();
    switch (schema.Column(leaf)->physical_type()) {
    case parquet::Type::INT32:
        return type.id() == arrow::Type::INT32;
    case parquet::Type::INT64:
        return type.id() == arrow::Type::INT64;
    case parquet::Type::FLOAT:
        return type.id() == arrow::Type::FLOAT;
    case parquet::Type::DOUBLE:
        return type.id() == arrow::Type::DOUBLE;
    case parquet::Type::BYTE_ARRAY:
        return arrow::is_base_binary_like(id) || arrow::is_binary_view_like(id);
    default:
        return false;
    }
}

std::unique_ptr<FlatColumn> FlatColumn::open(parquet::RowGroupReader &group, int leaf,
                                             const shared_ptr<DataType> &type)
{
    if (group.metadata()->ColumnChunk(leaf)->num_values() != group.metadata()->num_rows()) {
        throw parquet::ParquetException("a column has another count of rows than its row group");
    }
    auto reader = group.ColumnWithExposeEncoding(leaf, parquet::ExposedEncoding::DICTIONARY);
    switch (reader->type()) {
    case parquet::Type::INT32:
        return std::make_unique<Numbers<parquet::Int32Type>>(reader, type);
    case parquet::Type::INT64:
        return std::make_unique<Numbers<parquet::Int64Type>>(reader, type);
    case parquet::Type::FLOAT:
        return std::make_unique<Numbers<parquet::FloatType>>(reader, type);
    case parquet::Type::DOUBLE:
        return std::make_unique<Numbers<parquet::DoubleType>>(reader, type);
    default:
        break;
    }
    if (reader->GetExposedEncoding() == parquet::ExposedEncoding::DICTIONARY) {
        return std::make_unique<Indexes>(reader,
                                         arrow::dictionary(arrow::int32(), arrow::binary()));
    }
    return std::make_unique<Strings>(reader, arrow::binary());
}
