#include <arrow/array/array_base.h>
#include <arrow/c/bridge.h>
#include <arrow/compute/cast.h>
#include <arrow/io/file.h>
#include <arrow/ipc/reader.h>
#include <arrow/util/future.h>
#include <parquet/arrow/reader.h>
#include <parquet/arrow/writer.h>
#include <unistd.h>

#include "trainer/data/arrow/arrow_plugin.h"
#include "trainer/data/arrow/flat_column.h"

using arrow::Result;
using arrow::Status;
using std::shared_ptr;

namespace
{

/* A batch is small enough for the caches, however large its row group. */
constexpr int64_t BATCH_BYTES = 4 << 20;
constexpr int64_t BATCH_ROWS_MAX = 4096;
constexpr int64_t READ_BYTES = 64 << 10;

class Input final : public arrow::io::RandomAccessFile
{
  public:
    explicit Input(const arrow_input &input) : input_(input)
    {
    }
    Status Close() override
    {
        return Status::OK();
    }
    bool closed() const override
    {
        return false;
    }
    Result<int64_t> GetSize() override
    {
        return input_.size;
    }
    Result<int64_t> Tell() const override
    {
        return position_;
    }

    Status Seek(int64_t position) override
    {
        position_ = position;
        return Status::OK();
    }

    Result<int64_t> Read(int64_t size, void *out) override
    {
        size = clamp(size);
        if (size > 0 && !input_.read_at(input_.context, position_, out, size)) {
            return Status::IOError("cannot read");
        }
        position_ += size;
        return size;
    }

    Result<shared_ptr<arrow::Buffer>> Read(int64_t size) override
    {
        ARROW_ASSIGN_OR_RAISE(auto buffer, arrow::AllocateBuffer(clamp(size)));
        ARROW_RETURN_NOT_OK(Read(size, buffer->mutable_data()));
        return buffer;
    }

    /* Arrow would read on a thread of its own, which the caller could not watch. */
    using Pending = arrow::Future<shared_ptr<arrow::Buffer>>;
    Pending ReadAsync(const arrow::io::IOContext &, int64_t at, int64_t size, bool may_end) override
    {
        return ReadAt(at, size, may_end);
    }

    Pending ReadAsync(const arrow::io::IOContext &, int64_t at, int64_t size) override
    {
        return ReadAt(at, size);
    }

  private:
    int64_t clamp(int64_t size) const
    {
        int64_t left = position_ < 0 ? 0 : int64_t(input_.size) - position_;
        return std::max<int64_t>(0, std::min(size, left));
    }

    arrow_input input_;
    int64_t position_ = 0;
};

/* Parquet's code throws, and Arrow's returns a status. */
template <typename Work> status guard(status failure, error *err, Work work)
{
    Status result;
    try {
        result = work();
    } catch (const std::exception &cause) {
        result = Status::Invalid(cause.what());
    }
    if (result.ok()) {
        return STATUS_OK;
    }
    snprintf(err->message, sizeof err->message, "%s", result.message().c_str());
    return failure;
}

/* Checks each batch, and lets no exception into C. */
struct Checked final : arrow::RecordBatchReader {
    shared_ptr<arrow::RecordBatchReader> batches;
    bool is_ipc = false;

    shared_ptr<arrow::Schema> schema() const override
    {
        return batches->schema();
    }

    Status ReadNext(shared_ptr<arrow::RecordBatch> *out) override
    try {
        ARROW_RETURN_NOT_OK(batches->ReadNext(out));
        /* IPC's offsets come straight from the file. */
        return *out && is_ipc ? (*out)->ValidateFull() : Status::OK();
    } catch (const std::exception &cause) {
        return Status::Invalid(cause.what());
    }
};

/* The flat columns of a row group, and after them the others, which Arrow reads. */
struct RowGroup final : arrow::RecordBatchReader {
    shared_ptr<parquet::arrow::FileReader> file; /* It must outlive the readers below. */
    std::vector<std::unique_ptr<FlatColumn>> flat;
    shared_ptr<arrow::RecordBatchReader> others; /* Null if there are none. */
    shared_ptr<arrow::Schema> joint_schema;
    int64_t rows_left = 0, batch_rows = 0;

    shared_ptr<arrow::Schema> schema() const override
    {
        return joint_schema;
    }

    Status ReadNext(shared_ptr<arrow::RecordBatch> *out) override
    {
        int64_t rows = std::min(rows_left, batch_rows);
        shared_ptr<arrow::RecordBatch> rest;
        if (others) {
            ARROW_RETURN_NOT_OK(others->ReadNext(&rest));
            ARROW_RETURN_NOT_OK(rest ? rest->Validate() : Status::OK());
            rows = rest ? rest->num_rows() : 0;
        }
        *out = nullptr;
        if (rows <= 0) {
            return Status::OK();
        }
        arrow::ArrayDataVector columns;
        for (const auto &column : flat) {
            columns.push_back(column->read(rows));
        }
        if (rest) {
            columns.insert(columns.end(), rest->column_data().begin(), rest->column_data().end());
        }
        rows_left -= rows;
        *out = arrow::RecordBatch::Make(joint_schema, rows, std::move(columns));
        return Status::OK();
    }
};

} // namespace

struct arrow_file {
    arrow_container container;
    shared_ptr<Input> input;
    shared_ptr<parquet::FileMetaData> footer;
    shared_ptr<arrow::Schema> schema;
    shared_ptr<arrow::ipc::RecordBatchFileReader> ipc;
    std::vector<int> ipc_fields; /* Those that `ipc` reads. */
    int narrow_field = 0;        /* One that is cheap to read. */
};

struct arrow_writer {
    shared_ptr<arrow::Schema> schema;
    shared_ptr<arrow::io::FileOutputStream> output;
    std::unique_ptr<parquet::arrow::FileWriter> parquet;
};

namespace
{

Result<shared_ptr<parquet::arrow::FileReader>> open_parquet(arrow_file &file,
                                                            parquet::ArrowReaderProperties wanted)
{
    parquet::ReaderProperties properties;
    properties.enable_buffered_stream();
    properties.set_buffer_size(READ_BYTES);
    properties.set_page_checksum_verification(true);
    wanted.set_use_threads(false);
    wanted.set_pre_buffer(false);
    wanted.set_arrow_extensions_enabled(true);
    /* Spark's timestamps reach beyond the years that nanoseconds hold. */
    wanted.set_coerce_int96_timestamp_unit(arrow::TimeUnit::MICRO);
    parquet::arrow::FileReaderBuilder builder;
    ARROW_RETURN_NOT_OK(builder.Open(file.input, properties, file.footer));
    file.footer = builder.raw_reader()->metadata();
    return builder.properties(wanted)->Build();
}

arrow::ipc::IpcReadOptions ipc_options(std::vector<int> fields)
{
    arrow::ipc::IpcReadOptions options;
    options.use_threads = false;
    options.included_fields = std::move(fields);
    return options;
}

Status open_ipc(arrow_file &file, const std::vector<int> &fields)
{
    if (!file.ipc || fields != file.ipc_fields) {
        ARROW_ASSIGN_OR_RAISE(
            file.ipc, arrow::ipc::RecordBatchFileReader::Open(file.input, ipc_options(fields)));
        file.ipc_fields = fields;
    }
    return Status::OK();
}

Status open_file(arrow_file &file, ArrowSchema *out, size_t *block_count)
{
    shared_ptr<arrow::Schema> &schema = file.schema;
    if (file.container == CONTAINER_PARQUET) {
        ARROW_ASSIGN_OR_RAISE(auto reader, open_parquet(file, parquet::ArrowReaderProperties()));
        ARROW_RETURN_NOT_OK(reader->GetSchema(&schema));
        *block_count = reader->num_row_groups();
    } else if (file.container == CONTAINER_IPC_FILE) {
        ARROW_RETURN_NOT_OK(open_ipc(file, {}));
        schema = file.ipc->schema();
        *block_count = file.ipc->num_record_batches();
        for (int i = schema->num_fields(); i-- > 0;) {
            file.narrow_field = schema->field(i)->type()->bit_width() > 0 ? i : file.narrow_field;
        }
    } else {
        ARROW_ASSIGN_OR_RAISE(auto reader, arrow::ipc::RecordBatchStreamReader::Open(file.input));
        schema = reader->schema();
        *block_count = 1;
    }
    return arrow::ExportSchema(*schema, out);
}

int64_t choose_batch_rows(const parquet::RowGroupMetaData &group, const arrow_selection &selection)
{
    double bytes = 1;
    for (size_t i = 0; i < selection.count; i++) {
        auto chunk = group.ColumnChunk(selection.leaves[i].leaf);
        bytes +=
            std::max(double(chunk->total_uncompressed_size()), 4.0 * double(chunk->num_values()));
    }
    double rows = BATCH_BYTES * double(group.num_rows()) / bytes;
    return int64_t(std::clamp<double>(rows, 1, BATCH_ROWS_MAX));
}

Result<shared_ptr<arrow::RecordBatchReader>> read_row_group(arrow_file &file,
                                                            const arrow_selection &selection)
{
    int block = int(selection.block);
    auto out = std::make_shared<RowGroup>();
    auto described = file.footer->RowGroup(block);
    out->rows_left = described->num_rows();
    out->batch_rows = choose_batch_rows(*described, selection);
    parquet::ArrowReaderProperties wanted;
    wanted.set_batch_size(out->batch_rows);
    ARROW_ASSIGN_OR_RAISE(out->file, open_parquet(file, wanted));
    auto group = out->file->parquet_reader()->RowGroup(block);
    arrow::FieldVector fields;
    std::vector<int> others;
    for (size_t i = 0; i < selection.count; i++) {
        int leaf = selection.leaves[i].leaf;
        const auto &field = file.schema->field(selection.leaves[i].field);
        if (FlatColumn::can_read(*file.footer->schema(), leaf, *field->type())) {
            out->flat.push_back(FlatColumn::open(*group, leaf, field->type()));
            fields.push_back(field->WithType(out->flat.back()->type()));
        } else {
            others.push_back(leaf);
        }
    }
    if (!others.empty()) {
        ARROW_ASSIGN_OR_RAISE(out->others, out->file->GetRecordBatchReader({block}, others));
        auto rest = out->others->schema();
        fields.insert(fields.end(), rest->fields().begin(), rest->fields().end());
    }
    out->joint_schema = arrow::schema(std::move(fields));
    return out;
}

Result<shared_ptr<arrow::RecordBatchReader>> read_ipc(arrow_file &file,
                                                      const arrow_selection &selection)
{
    std::vector<int> fields;
    for (size_t i = 0; i < selection.count; i++) {
        if (fields.empty() || fields.back() != selection.leaves[i].field) {
            fields.push_back(selection.leaves[i].field);
        }
    }
    if (file.container == CONTAINER_IPC_STREAM) {
        ARROW_RETURN_NOT_OK(file.input->Seek(0));
        return arrow::ipc::RecordBatchStreamReader::Open(file.input, ipc_options(fields));
    }
    ARROW_RETURN_NOT_OK(open_ipc(file, fields));
    ARROW_ASSIGN_OR_RAISE(auto batch, file.ipc->ReadRecordBatch(int(selection.block)));
    return arrow::RecordBatchReader::Make({batch});
}

using Visit = std::function<void(const void *, size_t)>;

Status visit_range(arrow_file &file, int64_t offset, int64_t size, const Visit &visit)
{
    char part[READ_BYTES];
    ARROW_RETURN_NOT_OK(file.input->Seek(offset));
    for (int64_t got = 1; got > 0; size -= got) {
        ARROW_ASSIGN_OR_RAISE(got, file.input->Read(std::min(size, READ_BYTES), part));
        visit(part, got);
    }
    return Status::OK();
}

void visit_array(const arrow::ArrayData &array, const Visit &visit)
{
    for (const auto &buffer : array.buffers) {
        if (buffer) {
            visit(buffer->data(), buffer->size());
        }
    }
    for (const auto &child : array.child_data) {
        visit_array(*child, visit);
    }
    if (array.dictionary) {
        visit_array(*array.dictionary, visit);
    }
}

Status visit_block(arrow_file &file, const arrow_selection &selection, const Visit &visit)
{
    if (file.container == CONTAINER_IPC_STREAM) {
        return visit_range(file, 0, INT64_MAX, visit);
    }
    if (file.container == CONTAINER_IPC_FILE) {
        ARROW_ASSIGN_OR_RAISE(auto batches, read_ipc(file, selection));
        ARROW_ASSIGN_OR_RAISE(auto batch, batches->Next());
        for (const auto &column : batch->column_data()) {
            visit_array(*column, visit);
        }
        return Status::OK();
    }
    auto group = file.footer->RowGroup(int(selection.block));
    for (size_t i = 0; i < selection.count; i++) {
        auto chunk = group->ColumnChunk(selection.leaves[i].leaf);
        int64_t start = chunk->has_dictionary_page() && chunk->dictionary_page_offset() > 0
                            ? chunk->dictionary_page_offset()
                            : chunk->data_page_offset();
        ARROW_RETURN_NOT_OK(visit_range(file, start, chunk->total_compressed_size(), visit));
    }
    return Status::OK();
}

Result<shared_ptr<arrow::Array>> parse_as(shared_ptr<arrow::Array> column,
                                          const shared_ptr<arrow::DataType> &type)
{
    if (column->type()->Equals(type)) {
        return column;
    }
    /* The text of a time has no zone: it is in UTC, as the stored number is. */
    auto parsed = type->id() == arrow::Type::TIMESTAMP
                      ? arrow::timestamp(static_cast<const arrow::TimestampType &>(*type).unit())
                      : type;
    ARROW_ASSIGN_OR_RAISE(column, arrow::compute::Cast(*column, arrow::utf8()));
    ARROW_ASSIGN_OR_RAISE(column, arrow::compute::Cast(*column, parsed));
    return column->View(type);
}

status file_open(const arrow_input *input, arrow_file **out, ArrowSchema *schema,
                 size_t *block_count, error *err)
{
    return guard(STATUS_INVALID, err, [&] {
        auto file = std::make_unique<arrow_file>();
        file->container = input->container;
        file->input = std::make_shared<Input>(*input);
        ARROW_RETURN_NOT_OK(open_file(*file, schema, block_count));
        *out = file.release();
        return Status::OK();
    });
}

void file_close(arrow_file *file)
{
    delete file;
}

status count_rows(arrow_file *file, size_t block, uint64_t *rows, error *err)
{
    return guard(STATUS_INVALID, err, [&] {
        int64_t count;
        if (file->container == CONTAINER_PARQUET) {
            count = file->footer->RowGroup(int(block))->num_rows();
        } else {
            ARROW_RETURN_NOT_OK(open_ipc(*file, {file->narrow_field}));
            ARROW_ASSIGN_OR_RAISE(auto batch, file->ipc->ReadRecordBatch(int(block)));
            count = batch->num_rows();
        }
        *rows = count;
        return count < 0 ? Status::Invalid("a count of rows is negative") : Status::OK();
    });
}

status read_block(arrow_file *file, const arrow_selection *selection, ArrowArrayStream *out,
                  error *err)
{
    return guard(STATUS_INVALID, err, [&] {
        auto reader = std::make_shared<Checked>();
        reader->is_ipc = file->container != CONTAINER_PARQUET;
        ARROW_ASSIGN_OR_RAISE(reader->batches,
                              (reader->is_ipc ? read_ipc : read_row_group)(*file, *selection));
        return arrow::ExportRecordBatchReader(reader, out);
    });
}

status visit_bytes(arrow_file *file, const arrow_selection *selection,
                   void (*visit)(void *, const void *, size_t), void *context, error *err)
{
    return guard(STATUS_INVALID, err, [&] {
        return visit_block(*file, *selection,
                           [=](const void *data, size_t size) { visit(context, data, size); });
    });
}

status writer_open(int fd, ArrowSchema *schema, arrow_writer **out, error *err)
{
    return guard(STATUS_IO, err, [&] {
        auto writer = std::make_unique<arrow_writer>();
        ARROW_ASSIGN_OR_RAISE(writer->schema, arrow::ImportSchema(schema));
        ARROW_ASSIGN_OR_RAISE(writer->output, arrow::io::FileOutputStream::Open(dup(fd)));
        parquet::WriterProperties::Builder properties;
        properties.compression(arrow::Compression::SNAPPY)->enable_page_checksum();
        ARROW_ASSIGN_OR_RAISE(
            writer->parquet,
            parquet::arrow::FileWriter::Open(
                *writer->schema, arrow::default_memory_pool(), writer->output, properties.build(),
                parquet::ArrowWriterProperties::Builder().store_schema()->build()));
        *out = writer.release();
        return Status::OK();
    });
}

status writer_add(arrow_writer *writer, ArrowSchema *schema, ArrowArray *array, error *err)
{
    return guard(STATUS_IO, err, [&] {
        ARROW_ASSIGN_OR_RAISE(auto batch, arrow::ImportRecordBatch(array, schema));
        ARROW_RETURN_NOT_OK(writer->parquet->NewRowGroup());
        for (int i = 0; i < batch->num_columns(); i++) {
            const auto &field = writer->schema->field(i);
            auto column = parse_as(batch->column(i), field->type());
            if (!column.ok()) {
                return Status::Invalid("column '", field->name(), "': ", column.status().message());
            }
            ARROW_RETURN_NOT_OK(writer->parquet->WriteColumnChunk(**column));
        }
        return Status::OK();
    });
}

status writer_close(arrow_writer *writer, error *err)
{
    std::unique_ptr<arrow_writer> owner(writer);
    return guard(STATUS_IO, err, [&] {
        ARROW_RETURN_NOT_OK(writer->parquet->Close());
        return writer->output->Close();
    });
}

} // namespace

const arrow_ops sherd_arrow_ops = {
    .interface = ARROW_INTERFACE,
    .open = file_open,
    .close = file_close,
    .count_rows = count_rows,
    .read = read_block,
    .visit_bytes = visit_bytes,
    .writer_open = writer_open,
    .writer_add = writer_add,
    .writer_close = writer_close,
};
