import java.io.ByteArrayOutputStream;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublisher;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse.BodyHandlers;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Base64;

/** java Call.java URL IMAGE: prints the reply to each form of body, with the client at its defaults. */
class Call {
    static final HttpClient CLIENT = HttpClient.newHttpClient();

    static void post(String url, String contentType, BodyPublisher body) throws Exception {
        var request = HttpRequest.newBuilder(URI.create(url)).header("Content-Type", contentType).POST(body).build();
        System.out.println(CLIENT.send(request, BodyHandlers.ofString()).body());
    }

    public static void main(String[] arguments) throws Exception {
        String url = arguments[0];
        Path path = Path.of(arguments[1]);
        byte[] image = Files.readAllBytes(path);

        var form = new ByteArrayOutputStream();
        form.write("--cut\r\nContent-Disposition: form-data; name=\"file\"; filename=\"a.jpg\"\r\n\r\n".getBytes());
        form.write(image);
        form.write("\r\n--cut--\r\n".getBytes());
        String json = "{\"image\": \"" + Base64.getEncoder().encodeToString(image) + "\"}";

        post(url, "image/jpeg", BodyPublishers.ofFile(path));
        post(url, "image/jpeg", BodyPublishers.ofInputStream(() -> new java.io.ByteArrayInputStream(image)));
        post(url, "multipart/form-data; boundary=cut", BodyPublishers.ofByteArray(form.toByteArray()));
        post(url, "application/json", BodyPublishers.ofString(json));
    }
}
